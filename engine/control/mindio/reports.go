package mindio

// ReplicaReport tells the controller which ranks hold copies of a rank's optimizer state, and which kinds of
// repair the rank allows. A real controller takes 1 to 1000 optimizers.
type ReplicaReport struct {
	Rank       int32       `json:"rank"`
	ARF        bool        `json:"arf"`
	Retry      bool        `json:"retry"`
	ZIT        bool        `json:"zit"`
	Optimizers []Optimizer `json:"optimizers"`
}

// Optimizer is the ranks that share one optimizer's state. A real controller wants at least one rank, Replicas
// from 1 to their number or -1 for all, and a Shift that is not negative.
type Optimizer struct {
	Replicas int32   `json:"replicas"`
	Shift    int32   `json:"shift"`
	Ranks    []int32 `json:"ranks"`
}

const emptyOptimizerSize = 12

// Encode returns the body.
func (r *ReplicaReport) Encode() []byte {
	var c codec
	r.walk(&c)
	return c.data
}

// DecodeReplicaReport reads the body of a replica report.
func DecodeReplicaReport(body []byte) (*ReplicaReport, error) {
	var r ReplicaReport
	c := codec{decoding: true, data: body}
	r.walk(&c)
	if err := c.finish("replica report", body); err != nil {
		return nil, err
	}
	return &r, nil
}

func (r *ReplicaReport) walk(c *codec) {
	field32(c, &r.Rank)
	count := c.count(len(r.Optimizers))
	c.flag(&r.ARF)
	c.flag(&r.Retry)
	c.flag(&r.ZIT)
	c.pad(1)
	optimizers := sized(c, &r.Optimizers, count, emptyOptimizerSize, "optimizers")
	for i := range optimizers {
		field32(c, &optimizers[i].Replicas)
	}
	for i := range optimizers {
		field32(c, &optimizers[i].Shift)
	}
	for i := range optimizers {
		c.countedRanks(&optimizers[i].Ranks)
	}
}

// GroupReport names a rank's data-parallel group. Only processors with ZIT send it.
type GroupReport struct {
	Rank  int32   `json:"rank"`
	Ranks []int32 `json:"ranks"`
}

// Encode returns the body.
func (r *GroupReport) Encode() []byte {
	var c codec
	r.walk(&c)
	return c.data
}

// DecodeGroupReport reads the body of a group report.
func DecodeGroupReport(body []byte) (*GroupReport, error) {
	var r GroupReport
	c := codec{decoding: true, data: body}
	r.walk(&c)
	if err := c.finish("group report", body); err != nil {
		return nil, err
	}
	return &r, nil
}

func (r *GroupReport) walk(c *codec) {
	field32(c, &r.Rank)
	c.countedRanks(&r.Ranks)
}
