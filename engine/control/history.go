package control

import "slices"

// history is the jobs with an id that a worker has run or is running, the one last asked for at the end.
type history []*job

// recall finds the job of an id, and counts that as asking for it.
func (h *history) recall(id string) *job {
	i := slices.IndexFunc(*h, func(j *job) bool { return j.deed.id == id })
	if i < 0 {
		return nil
	}
	j := (*h)[i]
	*h = append(slices.Delete(*h, i, i+1), j)
	return j
}

// add makes room, but never by forgetting a job that still runs.
func (h *history) add(j *job) {
	*h = append(*h, j)
	if old := len(*h) - RememberedIDs; old > 0 {
		running := slices.DeleteFunc((*h)[:old], func(j *job) bool { return j.result != nil })
		*h = slices.Delete(*h, len(running), old)
	}
}

func (h *history) forget(j *job) {
	*h = slices.DeleteFunc(*h, func(other *job) bool { return other == j })
}

// encode gives the records of the newest jobs.
func (h history) encode() (body []byte) {
	for _, j := range h[max(len(h)-RememberedIDs, 0):] {
		r := record{j.deed, statusRunning}
		if j.result != nil {
			r.status = j.result.status
		}
		body = r.append(body)
	}
	return body
}
