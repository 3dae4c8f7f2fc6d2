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

// variables has a dense table's variables by name. A scalar has one element.
type variables map[string][]float32

func (s *denseSpec) newVariables(length int) variables {
	v := variables{}
	for _, name := range s.names {
		v[name] = make([]float32, 1)
		if s.isArray(name) {
			v[name] = make([]float32, length)
		}
	}
	return v
}

func (s *denseSpec) initialise(v variables, name string, server int) {
	s.initialisers[slices.Index(s.names, name)](v[name], uint64(server))
}

// updated returns the names of the variables that a push changes.
func (s *denseSpec) updated() []string { return slices.Concat(s.rule.Arrays, s.rule.updatedScalars) }

func (s *denseSpec) isOrdinary(v variables) bool {
	for _, name := range s.updated() {
		if !allFinite(v[name]) {
			return false
		}
	}
	return s.rule.isOrdinary == nil || s.rule.isOrdinary(v)
}

// Dense is one server's share of Paddle's MemoryDenseTable: the elements from begin to end. Every array in variables
// has that many elements.
type Dense struct {
	*denseSpec
	spec       *Spec
	share      Share
	memory     *Memory
	begin, end int

	mu        sync.RWMutex
	variables variables
	// extreme is true unless the variables are ordinary. Every push is then tried on a copy first. See values.go.
	extreme bool
	// The sum of the gradients since the last barrier, if the table is synchronous.
	gradientSum []float32
	pushes      int
}

func newDense(spec *Spec, share Share, memory *Memory) *Dense {
	t := &Dense{denseSpec: &spec.dense, spec: spec, share: share, memory: memory}
	t.begin, t.end = spec.Span(share)
	t.variables = t.newVariables(t.end - t.begin)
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
	for _, name := range t.names {
		t.initialise(t.variables, name, t.share.Server)
	}
	t.extreme = !t.isOrdinary(t.variables)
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

// trimPadding checks the count of pushed values, and drops their padding, in which Paddle's client leaves arbitrary bytes.
func (t *Dense) trimPadding(values []float32) ([]float32, error) {
	if err := t.CheckStride(len(values)); err != nil {
		return nil, err
	}
	return values[:t.end-t.begin], nil
}

// Set overwrites the parameters. Where the optimiser's state was loaded with a NaN or an infinity, it starts again.
func (t *Dense) Set(values []float32) error {
	values, err := t.trimPadding(values)
	if err == nil {
		err = CheckDense(values, t.begin)
	}
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.extreme {
		t.resetNonFinite()
	}
	copy(t.variables[Param], values)
	t.extreme = t.extreme && !t.isOrdinary(t.variables)
	return nil
}

func (t *Dense) resetNonFinite() {
	t.eachNonFinite(t.variables, func(i int) {
		for _, name := range t.rule.Arrays {
			t.variables[name][i] = 0
		}
	})
	for _, name := range t.rule.updatedScalars {
		if !allFinite(t.variables[name]) {
			t.initialise(t.variables, name, t.share.Server)
		}
	}
}

// eachNonFinite visits the indices at which some array has a NaN or an infinity.
func (t *Dense) eachNonFinite(v variables, visit func(i int)) {
	var spoilt [][]float32
	for _, name := range t.rule.Arrays {
		if !allFinite(v[name]) {
			spoilt = append(spoilt, v[name])
		}
	}
	for i := 0; len(spoilt) > 0 && i < t.end-t.begin; i++ {
		if slices.ContainsFunc(spoilt, func(array []float32) bool { return !finite(array[i]) }) {
			visit(i)
		}
	}
}

// findNonFinite returns the elements that have a NaN or an infinity. One in a scalar counts for all of them.
func (t *Dense) findNonFinite(v variables) *nonFinite {
	bad := new(nonFinite)
	if slices.ContainsFunc(t.rule.updatedScalars, func(name string) bool { return !allFinite(v[name]) }) {
		for element := t.begin; element < t.end; element++ {
			bad.add(uint64(element))
		}
		return bad
	}
	t.eachNonFinite(v, func(i int) { bad.add(uint64(t.begin + i)) })
	return bad
}

// Push applies a gradient, or keeps it for Pour. If it fails, nothing has changed.
func (t *Dense) Push(gradient []float32) error {
	gradient, err := t.trimPadding(gradient)
	if err != nil {
		return err
	}
	ordinary, err := t.spec.checkGradient(gradient, t.begin)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.sync {
		return t.update(gradient, ordinary)
	}
	for i := 0; !ordinary && i < len(gradient); i++ {
		if !finite(t.gradientSum[i] + gradient[i]) {
			return fmt.Errorf("the push would overflow the sum of the gradients of element %d", t.begin+i)
		}
	}
	add(t.gradientSum, gradient)
	t.pushes++
	return nil
}

// Pour applies the mean of the gradients that were pushed since the last barrier. The name is Paddle's. If that would
// overflow, it drops the gradients and fails.
func (t *Dense) Pour() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.pushes == 0 {
		return nil
	}
	defer t.forgetPushes()
	for i := range t.gradientSum {
		t.gradientSum[i] /= float32(t.pushes)
	}
	return t.update(t.gradientSum, firstNotBelow(t.gradientSum, ordinaryLimit) < 0)
}

// CheckPour returns the error that Pour would, and changes nothing.
func (t *Dense) CheckPour() error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if t.pushes == 0 || !t.extreme && firstNotBelow(t.gradientSum, ordinaryLimit) < 0 {
		return nil
	}
	mean := slices.Clone(t.gradientSum)
	for i := range mean {
		mean[i] /= float32(t.pushes)
	}
	_, err := t.try(mean)
	return err
}

// update applies a gradient, unless that would leave a value that is not finite. The caller holds mu.
func (t *Dense) update(gradient []float32, ordinary bool) error {
	if ordinary && !t.extreme {
		t.apply(t.variables, gradient)
		return nil
	}
	updated, err := t.try(gradient)
	if err == nil {
		t.variables, t.extreme = updated, !t.isOrdinary(updated)
	}
	return err
}

// try applies a gradient to a copy of the variables, and fails if any is then not finite. The caller holds mu.
func (t *Dense) try(gradient []float32) (variables, error) {
	if bad := t.findNonFinite(t.variables); bad.count > 0 {
		return nil, fmt.Errorf("the table takes no gradient while %s", bad.describe(DenseKind))
	}
	trial := t.copyVariables()
	t.apply(trial, gradient)
	for _, name := range t.rule.Arrays {
		if i := FirstNotFinite(trial[name]); i >= 0 {
			return nil, fmt.Errorf("the gradient %v would overflow the %s of element %d", gradient[i], name, t.begin+i)
		}
	}
	return trial, nil
}

// copyVariables needs mu to be held.
func (t *Dense) copyVariables() variables {
	copied := variables{}
	for name, values := range t.variables {
		copied[name] = slices.Clone(values)
	}
	return copied
}

// DropGradients forgets the gradients that were pushed since the last barrier.
func (t *Dense) DropGradients() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetPushes()
}

func (s *denseSpec) apply(v variables, gradient []float32) {
	const chunkSize = 1 << 18
	update := s.rule.begin(func(name string) *float32 { return &v[name][0] })
	_ = inParallel((len(gradient)+chunkSize-1)/chunkSize, func(i int) error {
		from, to := i*chunkSize, min((i+1)*chunkSize, len(gradient))
		var arrays [][]float32
		for _, name := range s.rule.Arrays {
			arrays = append(arrays, v[name][from:to])
		}
		update(arrays, gradient[from:to])
		return nil
	})
}
