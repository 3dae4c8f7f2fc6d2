package table

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"rankcall/engine/internal/pb"
)

type denseSpec struct {
	ruleName     string
	rule         *DenseRule
	sync         bool
	names        []string // Of the variables, in the order of the configuration, which is that of the files.
	initialisers []initialiser
}

func (s *Spec) readDense(accessor *pb.PsAccessor, common *pb.PsCommon) error {
	d := &s.dense
	*d = denseSpec{ruleName: common.GetName(), rule: DenseRules[common.GetName()], sync: common.GetSync(), names: common.GetParams()}
	s.Size = int(accessor.GetFeaDim())
	switch {
	case accessor == nil || accessor.FeaDim == nil || s.Size == 0:
		return fmt.Errorf("a dense table needs its length in fea_dim")
	case accessor.EmbedxDim != nil && accessor.GetEmbedxDim() != 1:
		return fmt.Errorf("the embedx_dim of a dense table is 1, not %d", accessor.GetEmbedxDim())
	case d.rule == nil:
		return notOneOf("common.name", d.ruleName, slices.Sorted(maps.Keys(DenseRules))...)
	case len(common.GetInitializers()) != len(d.names):
		return fmt.Errorf("there are %d params and %d initializers", len(d.names), len(common.GetInitializers()))
	}
	for _, name := range slices.Concat(d.rule.Arrays, d.rule.Scalars) {
		if at := slices.Index(d.names, name); at < 0 || slices.Contains(d.names[at+1:], name) {
			return fmt.Errorf("%s needs %q once in params", d.ruleName, name)
		}
	}
	for _, text := range common.GetInitializers() {
		initialise, err := parseInitialiser(text)
		if err != nil {
			return err
		}
		d.initialisers = append(d.initialisers, initialise)
	}
	return nil
}

// Synchronous is whether a barrier must apply the table's pushes.
func (s *Spec) Synchronous() bool { return s.dense.sync }

// Dense is one server's share of Paddle's MemoryDenseTable: the elements from begin to end. Every array in variables
// has that many elements.
type Dense struct {
	*denseSpec
	spec       *Spec
	share      Share
	begin, end int

	mu        sync.RWMutex
	variables map[string][]float32 // A scalar has one element.
	// The sum of the gradients since the last barrier, if the table is synchronous.
	gradientSum []float32
	pushes      int
}

func newDense(spec *Spec, share Share) *Dense {
	t := &Dense{denseSpec: &spec.dense, spec: spec, share: share, variables: map[string][]float32{}}
	t.begin, t.end = spec.Span(share)
	for _, name := range t.names {
		t.variables[name] = make([]float32, 1)
		if t.isArray(name) {
			t.variables[name] = make([]float32, t.end-t.begin)
		}
	}
	if t.sync {
		t.gradientSum = make([]float32, t.end-t.begin)
	}
	t.Clear()
	return t
}

func (s *denseSpec) isArray(name string) bool { return slices.Contains(s.rule.Arrays, name) }

func (t *Dense) Clear() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, name := range t.names {
		t.initialisers[i](t.variables[name], uint64(t.share.Server))
	}
	t.forgetPushes()
}

func (t *Dense) forgetPushes() {
	clear(t.gradientSum)
	t.pushes = 0
}

func (t *Dense) Close() {}

// Stat is empty, as Paddle's is.
func (t *Dense) Stat() (_, _ int64) { return 0, 0 }

// CheckStride refuses the count of a client that has another size of table, or another number of servers.
func (t *Dense) CheckStride(count int) error {
	if stride := t.spec.Stride(t.share.Servers); count != stride {
		return fmt.Errorf("with %d elements on %d servers, each takes %d floats, not %d", t.spec.Size, t.share.Servers, stride, count)
	}
	return nil
}

// Pull copies the parameters into out, and pads out with zeros.
func (t *Dense) Pull(out []float32) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	clear(out[copy(out, t.variables[Param]):])
}

// trimPadding checks pushed values, and drops their padding, in which Paddle's client leaves arbitrary bytes.
func (t *Dense) trimPadding(values []float32) ([]float32, error) {
	if err := t.CheckStride(len(values)); err != nil {
		return nil, err
	}
	values = values[:t.end-t.begin]
	return values, CheckDense(values, t.begin)
}

// Set overwrites the parameters.
func (t *Dense) Set(values []float32) error {
	values, err := t.trimPadding(values)
	if err == nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		copy(t.variables[Param], values)
	}
	return err
}

// Push applies a gradient, or keeps it for Pour.
func (t *Dense) Push(gradient []float32) error {
	gradient, err := t.trimPadding(gradient)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sync {
		add(t.gradientSum, gradient)
		t.pushes++
	} else {
		t.apply(gradient)
	}
	return nil
}

// Pour applies the mean of the gradients that were pushed since the last barrier. The name is Paddle's.
func (t *Dense) Pour() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pushes == 0 {
		return nil
	}
	for i := range t.gradientSum {
		t.gradientSum[i] /= float32(t.pushes)
	}
	t.apply(t.gradientSum)
	t.forgetPushes()
	return nil
}

// DropGradients forgets the gradients that were pushed since the last barrier.
func (t *Dense) DropGradients() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetPushes()
}

func (t *Dense) apply(gradient []float32) {
	const chunkSize = 1 << 18
	update := t.rule.begin(func(name string) *float32 { return &t.variables[name][0] })
	_ = inParallel((len(gradient)+chunkSize-1)/chunkSize, func(i int) error {
		from, to := i*chunkSize, min((i+1)*chunkSize, len(gradient))
		var arrays [][]float32
		for _, name := range t.rule.Arrays {
			arrays = append(arrays, t.variables[name][from:to])
		}
		update(arrays, gradient[from:to])
		return nil
	})
}
