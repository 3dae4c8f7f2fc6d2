package action

import (
	"encoding/binary"
	"strconv"
	"time"
)

// MindIO's ops.
const (
	OpBroadcastIP Op = iota
	OpCollection
	OpPrelock
	OpPause
	OpContinue
	OpDeviceStop
	OpDeviceClean
	OpRepair
	OpRollback
	OpNotifyNormal
	OpSaveCkpt
	OpRename
	OpExit
	OpDestroyNotify
	OpDowngradeRebuild
	OpUpgradeRebuild
	OpPtComm
	OpUpgradeRepair
	OpUpgradeRollback
	OpLaunchStoreServer
)

// TimeLimitVariable is the environment variable that sets, in seconds, the limit of all of MindIO's ops but
// [OpCollection].
const TimeLimitVariable = "TTP_NORMAL_ACTION_TIME_LIMIT"

const (
	mindIOMessageTypes = 48
	mindIOSilentStatus = 11 // TTP_BUTT
	mindIOReplySize    = 12
	collectionLimit    = 5 * time.Second
	// A processor gives up on a prelock after 30,000 sleeps of 1 ms, each of which takes a little longer.
	longestPrelock = 40 * time.Second
)

var mindIOOpNames = [...]string{
	"broadcast_ip", "collection", "prelock", "pause", "continue", "device_stop", "device_clean", "repair",
	"rollback", "notify_normal", "saveckpt", "rename", "exit", "destroy_notify", "downgrade_rebuild",
	"upgrade_rebuild", "pt_comm", "upgrade_repair", "upgrade_rollback", "launch_store_server",
}

// MindIOProtocol is MindIO TFT's protocol, given the value of [TimeLimitVariable].
func MindIOProtocol(timeLimit string) Protocol {
	limit := normalLimit(timeLimit)
	ops := make([]OpSpec, len(mindIOOpNames))
	for op, name := range mindIOOpNames {
		ops[op] = OpSpec{Name: name, Limit: limit}
	}
	ops[OpCollection].Limit = collectionLimit
	ops[OpSaveCkpt].final, ops[OpRename].final = true, true
	ops[OpPrelock].longestRun = longestPrelock
	ops[OpPause].background = true
	return Protocol{Ops: ops, MessageTypes: mindIOMessageTypes, SilentStatus: mindIOSilentStatus}
}

// MindIORequestTypes lists the message types whose callbacks a MindIO transport hands to the engine.
func MindIORequestTypes() []MessageType {
	return []MessageType{4, 6, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 28, 29, 31, 33, 35, 37, 39}
}

// MindIOReplyTypes lists the message types that a MindIO transport hands to the engine as replies.
func MindIOReplyTypes() []MessageType {
	return []MessageType{5, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 30, 32, 34, 36, 38, 40}
}

// normalLimit parses the setting exactly as strictly as MindIO does, so that replacing MindIO's engine does not change
// a job's limit.
func normalLimit(setting string) time.Duration {
	seconds, err := strconv.ParseUint(setting, 10, 32)
	if err != nil || len(setting) > 35 || seconds < 30 || seconds > 1800 {
		seconds = 180
	}
	return time.Duration(seconds) * time.Second
}

// parseMindIOReply reads a body of mindIOReplySize bytes.
func parseMindIOReply(body []byte) Reply {
	return Reply{
		Status: int32(binary.LittleEndian.Uint32(body)),
		SN:     binary.LittleEndian.Uint16(body[4:]),
		Rank:   int32(binary.LittleEndian.Uint32(body[8:])),
	}
}
