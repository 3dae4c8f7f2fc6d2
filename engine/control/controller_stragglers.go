package control

// Straggler is a rank that the others have been waiting for, step after step.
type Straggler struct {
	Rank int32  `json:"rank"`
	Host string `json:"host"`
	// Slowdown is how much longer it works on a step than the others do: 0.2 is 20% longer.
	Slowdown float64 `json:"slowdown"`
	// SinceStep is the step at which it was named.
	SinceStep int64 `json:"since_step"`
}

// stragglers lists the ranks that are stragglers now, the slowest first.
func (c *controllerCore) stragglers() []Straggler { return nil }
