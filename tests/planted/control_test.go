//go:build planted

package planted

import "testing"

func TestTheControlSimulationCatches(t *testing.T) {
	simulation{root: "engine/control", test: "TestChaos"}.catches(t, controlBugs)
}

var controlBugs = []bug{
	{"a worker forgets its ids when a link breaks", "internal/once/result_cache.go",
		"EncodeRecords() (body []byte) {", "EncodeRecords() (body []byte) { c.runs = nil", "twice"},
	{"a worker runs a repeated call again", "internal/once/result_cache.go",
		"c.latestCall == run.Call }", "c.latestCall == run.Call && c.latest.Result != nil }", "twice"},
	{"answers are matched by the 16-bit sn", "controller_action.go",
		"answer.Serial != c.serial", "uint16(answer.Serial) != uint16(c.serial)", "by run"},
	{"a worker answers with whichever run ends", "internal/once/result_cache.go",
		"{ return run == c.latest }", "{ c.latest = run; return true }", "by run"},
	{"a worker keeps no fence", "internal/failover/follower.go",
		"f.Fence, f.Commanded = claimed, true", "f.Commanded = true", "obeyed the term|not recovered"},
	{"nobody probes the other controllers", "internal/failover/follower.go",
		"	return true, nil\n", "	return false, nil\n", "not recovered"},
	{"a rank that reconnects is not sent the action again", "controller_join.go",
		"		c.resend(p.rank)\n", "", "calls the healthy rank"},
	{"a rank whose link breaks gets no grace", "controller_config.go",
		"= 250 * time.Millisecond", "= time.Millisecond", "calls the healthy rank"},
	{"an action ends only when an event comes", "controller_action.go",
		" || asOf >= a.waitUntil", "", "past its limit"},
	{"a restart is not marked", "internal/once/restart_tracker.go",
		"FirstJoined.Compare(origin) >= 0", "FirstJoined.Compare(origin) > 0", "not marked as restarted"},
	{"an action that ends is not withdrawn", "controller_action.go",
		"			c.withdraw(rank)\n", "", "which had ended"},
	{"runs of one name overlap", "internal/once/run_queue.go",
		"earlier.Name == run.Name", "false", "overlaps"},
	{"a minority acts", "internal/failover/election.go",
		"Majority(len(e.joinOrder))", "len(e.joinOrder)/2", "with a minority"},
}
