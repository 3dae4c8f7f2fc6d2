package table

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"google.golang.org/protobuf/proto"

	"rankcall/engine/internal/pb"
)

// Paddle's names for the rules of a sparse table.
const (
	Naive      = "SparseNaiveSGDRule"
	AdaGrad    = "SparseAdaGradSGDRule"
	StdAdaGrad = "StdAdaGradSGDRule"
	Adam       = "SparseAdamSGDRule"
)

// rule updates some weights of a row, and the state that follows them.
type rule struct {
	name         string
	width, state int
	step         func(r *rule, weights, state, gradient []float32, show float32)

	rate, initialRange float32
	low, high          float32
	initialSquares     float32
	beta1, beta2, eps  float32
}

func readRule(config *pb.PsRule, width int) (*rule, error) {
	r := &rule{name: config.GetName(), width: width, low: -infinity, high: infinity}
	var common interface {
		proto.Message
		GetLearningRate() float64
		GetInitialRange() float64
		GetWeightBounds() []float32
	}
	adagrad, adam := config.GetAdagrad(), config.GetAdam()
	switch r.name {
	case Naive:
		common, r.step = config.GetNaive(), (*rule).naive
	case AdaGrad, StdAdaGrad:
		common, r.step, r.state = adagrad, (*rule).adaGrad, 1
		if r.name == StdAdaGrad {
			r.step, r.state = (*rule).stdAdaGrad, width
		}
		r.initialSquares = float32(adagrad.GetInitialG2Sum())
		if !(r.initialSquares > 0 && finite(r.initialSquares)) {
			return nil, fmt.Errorf("initial_g2sum must be above 0, not %v", r.initialSquares)
		}
	case Adam:
		common, r.step, r.state = adam, (*rule).adam, 2*width+2
		r.beta1, r.beta2, r.eps = float32(adam.GetBeta1DecayRate()), float32(adam.GetBeta2DecayRate()), float32(adam.GetAdaEpsilon())
		if !(r.beta1 >= 0 && r.beta1 < 1 && r.beta2 >= 0 && r.beta2 < 1 && r.eps > 0) {
			return nil, errors.New("the decay rates are from 0 to below 1, and ada_epsilon is above 0")
		}
	default:
		return nil, notOneOf("name", r.name, Naive, AdaGrad, StdAdaGrad, Adam)
	}
	if err := checkBlocks(config, common); err != nil {
		return nil, err
	}
	r.rate, r.initialRange = float32(common.GetLearningRate()), float32(common.GetInitialRange())
	if !finite(r.rate) || !finite(r.initialRange) {
		return nil, fmt.Errorf("learning_rate is %v and initial_range %v", r.rate, r.initialRange)
	}
	if bounds := common.GetWeightBounds(); len(bounds) == 2 && bounds[0] <= bounds[1] && bounds[0] < infinity && bounds[1] > -infinity {
		r.low, r.high = bounds[0], bounds[1]
	} else if len(bounds) > 0 {
		return nil, fmt.Errorf("weight_bounds are a lower and an upper one, not %v", bounds)
	}
	return r, nil
}

// checkBlocks refuses a setting in another rule's block that leaves the rule's own block at a default. Fleet may keep
// such a block, but then it also fills in the whole of the rule's own.
func checkBlocks(config *pb.PsRule, block proto.Message) error {
	own, blocks := block.ProtoReflect(), config.ProtoReflect().Descriptor().Fields()
	var ownName, misplaced string
	for i := range blocks.Len() {
		switch other := blocks.Get(i); other.Message() {
		case nil:
		case own.Descriptor():
			ownName = string(other.Name())
		default:
			settings := other.Message().Fields()
			for j := range settings.Len() {
				ownSetting := own.Descriptor().Fields().ByName(settings.Get(j).Name())
				lacking := !own.IsValid() || ownSetting != nil && !own.Has(ownSetting)
				if misplaced == "" && lacking && config.ProtoReflect().Get(other).Message().Has(settings.Get(j)) {
					misplaced = fmt.Sprintf("%s is in the block %q", settings.Get(j).Name(), other.Name())
				}
			}
		}
	}
	if misplaced != "" {
		return fmt.Errorf("%s, and %s reads only the block %q", misplaced, config.GetName(), ownName)
	}
	return nil
}

// gradientLimit returns a magnitude below which no gradient overflows an ordinary state.
func (r *rule) gradientLimit() float64 {
	if r.name == Adam {
		return min(ordinaryLimit, float64(r.meanLimit()))
	}
	return min(ordinaryLimit, safeStep*leastOrdinaryShow/abs(r.rate))
}

// meanLimit returns the largest mean with which a step of Adam is safe even if the squares are zero.
func (r *rule) meanLimit() float32 {
	largestRate := abs(r.rate) / (float64(1-r.beta1) / 2)
	if largestRate > safeStep {
		return 0
	}
	return float32(min(safeStep, safeStep*float64(r.eps)/max(largestRate, 1)))
}

// isOrdinary says whether the state that follows the weights in values is ordinary. The values must be finite.
func (r *rule) isOrdinary(values []float32) bool {
	state := values[r.width:r.size()]
	if r.name != Adam {
		return within(0, infinity, state...)
	}
	means, squares, powers, limit := state[:r.width], state[r.width:2*r.width], state[2*r.width:], r.meanLimit()
	return within(-limit, limit, means...) && within(0, infinity, squares...) && within(0, 1, powers...) && 1-powers[0] >= (1-r.beta1)/2
}

// size returns how many floats the weights and their state take.
func (r *rule) size() int { return r.width + r.state }

// initialise sets the first weights and state of a row. values must be zeros.
func (r *rule) initialise(values []float32, random bool) {
	for i := range r.width {
		if random {
			values[i] = (2*rand.Float32() - 1) * r.initialRange
		}
		values[i] = r.bound(values[i])
	}
	if r.name == Adam {
		values[r.size()-2], values[r.size()-1] = r.beta1, r.beta2
	}
}

func (r *rule) update(values, gradient []float32, show float32) {
	if r.width > 0 {
		r.step(r, values[:r.width], values[r.width:r.size()], gradient[:r.width], show)
	}
}

// bound clamps a weight. It keeps a NaN, so that the push which made it is refused.
func (r *rule) bound(weight float32) float32 {
	if weight < r.low {
		return r.low
	}
	if weight > r.high {
		return r.high
	}
	return weight
}

func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }

func (r *rule) naive(weights, _, gradient []float32, _ float32) {
	for i, g := range gradient {
		weights[i] = r.bound(weights[i] - r.rate*g)
	}
}

func (r *rule) adaGrad(weights, squares, gradient []float32, show float32) {
	rate, sum := r.rate*sqrt(r.initialSquares/(r.initialSquares+squares[0])), float32(0)
	for i, g := range gradient {
		g /= show
		weights[i], sum = r.bound(weights[i]-rate*g), sum+g*g
	}
	squares[0] += sum / float32(len(gradient))
}

func (r *rule) stdAdaGrad(weights, squares, gradient []float32, show float32) {
	for i := range gradient {
		r.adaGrad(weights[i:], squares[i:], gradient[i:i+1], show)
	}
}

func (r *rule) adam(weights, state, gradient []float32, _ float32) {
	means, squares, powers := state[:r.width], state[r.width:2*r.width], state[2*r.width:]
	rate := r.rate * sqrt(1-powers[1]) / (1 - powers[0])
	for i, g := range gradient {
		means[i] = r.beta1*means[i] + (1-r.beta1)*g
		squares[i] = r.beta2*squares[i] + (1-r.beta2)*g*g
		weights[i] = r.bound(weights[i] - rate*(means[i]/(sqrt(squares[i])+r.eps)))
	}
	powers[0], powers[1] = powers[0]*r.beta1, powers[1]*r.beta2
}
