package membership

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
)

// Verdict tells a server its job, and which of its tables are lost. Its other unconfirmed tables are held.
type Verdict struct {
	Job  string            `json:"job"`
	Lost map[uint32]string `json:"lost"` // The cause, by table.
}

// NeedsVerdict reports whether the server must be sent a verdict before a client uses it. earlier is what that client
// last knew of the server, or nil.
func (r *Report) NeedsVerdict(earlier *Report) bool { return r.Job == "" || !r.Continues(earlier) }

// Decide returns a verdict for each server. reports has the report of every server, or nil for one of Paddle's, and
// earlier has what the client knew of each before, or nil. Clients that decide at the same time agree on the job.
func Decide(reports, earlier []*Report) ([]Verdict, error) {
	ours := slices.DeleteFunc(slices.Clone(reports), func(r *Report) bool { return r == nil })
	if err := CheckTogether(ours); err != nil {
		return nil, err
	}
	job, newJob := "", jobOf(ours)
	for _, r := range ours {
		job = cmp.Or(job, r.Job)
	}
	job = cmp.Or(job, newJob)
	verdicts := make([]Verdict, len(reports))
	for _, r := range ours {
		verdicts[r.Index] = Verdict{Job: job, Lost: map[uint32]string{}}
		for id, t := range r.Tables {
			var cause string
			switch {
			case r.lacksStateOf(earlier[r.Index], id):
				cause = fmt.Sprintf("it has restarted with %s, and a client knew it with other values", describe(t.Start))
			case t.State != Unconfirmed:
			case job == newJob: // No server has restarted since the job began.
				cause = compareStarts(ours, id, t.Start)
			default:
				cause = compareWithSurvivors(ours, id, t.Start)
			}
			if cause != "" {
				verdicts[r.Index].Lost[id] = cause
			}
		}
	}
	return verdicts, nil
}

// CheckTogether refuses servers that have different tables, or belong to different jobs.
func CheckTogether(reports []*Report) error {
	var named *Report
	for _, r := range reports {
		if first := reports[0]; !maps.Equal(r.Settings, first.Settings) {
			return fmt.Errorf("servers %d and %d have different tables", first.Index, r.Index)
		}
		if r.Job == "" {
			continue
		}
		if named = cmp.Or(named, r); named.Job != r.Job {
			return fmt.Errorf("servers %d and %d belong to different jobs", named.Index, r.Index)
		}
	}
	return nil
}

// jobOf names the job that exactly these lives of the servers would begin.
func jobOf(reports []*Report) string {
	var incarnations []byte
	for _, r := range reports {
		incarnations = binary.LittleEndian.AppendUint64(incarnations, r.Incarnation)
	}
	sum := sha256.Sum256(incarnations)
	return hex.EncodeToString(sum[:16])
}

// compareStarts returns why a share cannot begin a model with the others, or "". A share that started from a save is
// not to blame for one that did not.
func compareStarts(reports []*Report, id uint32, start Origin) string {
	for _, r := range reports {
		if other := r.Tables[id].Start; other != Initial && !mayStartWith(start, other) {
			return fmt.Sprintf("it has started with %s, and server %d with %s", describe(start), r.Index, describe(other))
		}
	}
	return ""
}

// compareWithSurvivors returns why the share of a restarted server does not fit the others, or "". It fits only if it
// started from a save that they all still equal.
func compareWithSurvivors(reports []*Report, id uint32, start Origin) string {
	for _, r := range reports {
		if other := r.Tables[id]; r.Job != "" && (other.State != Held || !sameSave(start, other.Origin)) {
			return fmt.Sprintf("it has restarted with %s, and server %d has other values", describe(start), r.Index)
		}
	}
	return ""
}

func describe(o Origin) string { return "the " + string(o) }
