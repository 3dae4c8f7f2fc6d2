package table

import (
	"fmt"
	"strings"
)

// Describe returns the settings on which all ends of a job must agree, as a phrase. It leaves out those that concern
// only one end, such as initial values and the compression of files.
func (s *Spec) Describe() string {
	switch s.Kind {
	case DenseKind:
		return fmt.Sprintf("a dense table of %d elements with %s", s.Size, s.dense.describe())
	case SparseKind:
		return fmt.Sprintf("a sparse table of %d shards, whose pulled rows have %d floats and pushed ones %d, with %s and from the score %v %s",
			s.shards, s.PullWidth, s.PushWidth, s.sparse.embed.describe(), s.sparse.threshold, s.sparse.embedx.describe())
	case GeoKind:
		return fmt.Sprintf("a geo table for %d trainers, whose rows have %d floats", s.Trainers, s.PullWidth)
	case BarrierKind:
		return fmt.Sprintf("a barrier table for %d trainers", s.Trainers)
	default:
		return fmt.Sprintf("a %v table", s.Kind)
	}
}

func (d *denseSpec) describe() string {
	var text strings.Builder
	text.WriteString(d.ruleName)
	for i, name := range d.names {
		if name == LearningRate {
			rate := make([]float32, 1)
			d.initialisers[i](rate, 0)
			fmt.Fprintf(&text, " at the rate %v", rate[0])
		}
	}
	if d.sync {
		text.WriteString(", applied at barriers")
	}
	return text.String()
}

func (r *rule) describe() string { return fmt.Sprintf("%s at the rate %v", r.name, r.rate) }
