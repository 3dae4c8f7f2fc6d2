package table

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
)

// Paddle's names for the variables of a dense table.
const (
	Param        = "Param"
	LearningRate = "LearningRate"
)

// DenseRule is one of Paddle's dense optimisers.
type DenseRule struct {
	// Arrays are the variables that are as long as the table, with Param first. Scalars are constant settings, except
	// for those in updatedScalars, which each push changes and a save must keep.
	Arrays, Scalars []string
	updatedScalars  []string
	// begin is called once for each push, with access to the scalars by name. The function that it returns updates one
	// chunk of the arrays, and may run for several chunks at once.
	begin func(scalar func(name string) *float32) func(arrays [][]float32, gradient []float32)
	// isOrdinary says whether finite variables can take any ordinary push without overflow. Nil means that all can.
	isOrdinary func(variables) bool
}

var DenseRules = map[string]*DenseRule{
	"sgd":     {Arrays: []string{Param}, Scalars: []string{LearningRate}, begin: sgd, isOrdinary: hasOrdinaryRate},
	"sum":     {Arrays: []string{Param}, begin: sum},
	"summary": {Arrays: []string{Param}, begin: summary},
	"adam": {
		Arrays: []string{Param, "Moment1", "Moment2"}, Scalars: []string{"Beta1Pow", "Beta2Pow", LearningRate},
		updatedScalars: []string{"Beta1Pow", "Beta2Pow"}, begin: adam, isOrdinary: isOrdinaryAdam,
	},
	d2SumRule: {
		Arrays:  []string{Param, "D2Sum", "G2Sum", "Moment"},
		Scalars: []string{"MomentDecayRate", "AdaDecayRate", "AdaEpsilon", LearningRate}, begin: adamD2Sum,
		isOrdinary: isOrdinaryD2Sum,
	},
}

const d2SumRule = "adam_d2sum"

// With these bounds a step is below safeStep, because neither Adam multiplies its mean by more than 2^31 times the rate.
const (
	largestOrdinaryRate = 0x1p10
	largestOrdinaryMean = 0x1p56
)

func hasOrdinaryRate(v variables) bool {
	return within(-largestOrdinaryRate, largestOrdinaryRate, v[LearningRate]...)
}

func isOrdinaryAdam(v variables) bool {
	return hasOrdinaryRate(v) && within(0, 1, v["Beta1Pow"][0], v["Beta2Pow"][0]) &&
		within(-largestOrdinaryMean, largestOrdinaryMean, v["Moment1"]...) && within(0, infinity, v["Moment2"]...)
}

func isOrdinaryD2Sum(v variables) bool {
	return hasOrdinaryRate(v) && within(0, 1, v["MomentDecayRate"][0], v["AdaDecayRate"][0]) && within(0x1p-60, 1, v["AdaEpsilon"]...) &&
		within(-largestOrdinaryMean, largestOrdinaryMean, v["Moment"]...) && within(0, safeStep, v["D2Sum"]...) && within(0, infinity, v["G2Sum"]...)
}

func add(to, values []float32) {
	to = to[:len(values)]
	for i, value := range values {
		to[i] += value
	}
}

func sgd(scalar func(string) *float32) func([][]float32, []float32) {
	rate := *scalar(LearningRate)
	return func(arrays [][]float32, gradient []float32) {
		weights, rate := arrays[0][:len(gradient)], rate
		for i, g := range gradient {
			weights[i] -= rate * g
		}
	}
}

func sum(func(string) *float32) func([][]float32, []float32) {
	return func(arrays [][]float32, gradient []float32) { add(arrays[0], gradient) }
}

func summary(func(string) *float32) func([][]float32, []float32) {
	const decay = 0.999999
	return func(arrays [][]float32, gradient []float32) {
		for i, g := range gradient {
			arrays[0][i] = arrays[0][i]*decay + g
		}
	}
}

func adam(scalar func(string) *float32) func([][]float32, []float32) {
	const beta1, beta2, epsilon = float32(0.9), float32(0.999), 1e-8
	power1, power2 := scalar("Beta1Pow"), scalar("Beta2Pow")
	*power1, *power2 = *power1*beta1, *power2*beta2
	rate, eps := *scalar(LearningRate)*sqrt(1-*power2)/(1-*power1), epsilon*sqrt(1-*power2)
	return func(arrays [][]float32, gradient []float32) {
		weights, means, squares := arrays[0], arrays[1], arrays[2]
		for i, g := range gradient {
			means[i] = beta1*means[i] + (1-beta1)*g
			squares[i] = beta2*squares[i] + (1-beta2)*g*g
			weights[i] -= rate * (means[i] / (sqrt(squares[i]) + eps))
		}
	}
}

// adamD2Sum keeps the mean of the negated gradients, as the files of Paddle 2.6 have it.
func adamD2Sum(scalar func(string) *float32) func([][]float32, []float32) {
	rate, momentum, decay, eps := *scalar(LearningRate), *scalar("MomentDecayRate"), *scalar("AdaDecayRate"), *scalar("AdaEpsilon")
	return func(arrays [][]float32, gradient []float32) {
		weights, counts, squares, means := arrays[0], arrays[1], arrays[2], arrays[3]
		for i, g := range gradient {
			counts[i], squares[i], means[i] = decay*counts[i]+1, decay*squares[i]+g*g, (means[i]+g)*momentum-g
			weights[i] += rate * means[i] * sqrt((counts[i]+counts[i]*eps)/(squares[i]+counts[i]*eps))
		}
	}
}

// initialiser fills a variable. Each server has its own stream of random numbers.
type initialiser func(values []float32, stream uint64)

// parseInitialiser parses a text such as "fill_constant&1.0" or "uniform_random&SEED&LOW&HIGH". The seed 0 means a new
// random seed each time.
func parseInitialiser(text string) (initialiser, error) {
	words := strings.Split(text, "&")
	var numbers []float64
	for _, word := range words[1:] {
		number, err := strconv.ParseFloat(strings.TrimSpace(word), 64)
		if err != nil || !finite(number) {
			return nil, fmt.Errorf("in the initializer %.100q, %.40q is not a number", text, word)
		}
		numbers = append(numbers, number)
	}
	var draw func(*rand.Rand) float64
	switch kind := strings.TrimSpace(words[0]); {
	case kind == "fill_constant" && len(numbers) == 1:
		draw = func(*rand.Rand) float64 { return numbers[0] }
	case kind == "uniform_random" && len(numbers) == 3:
		draw = func(r *rand.Rand) float64 { return numbers[1] + r.Float64()*(numbers[2]-numbers[1]) }
	case kind == "gaussian_random" && len(numbers) == 3:
		draw = func(r *rand.Rand) float64 { return numbers[1] + r.NormFloat64()*numbers[2] }
	case kind == "truncated_gaussian_random" && len(numbers) == 3:
		draw = func(r *rand.Rand) float64 {
			for {
				if z := r.NormFloat64(); math.Abs(z) <= 2 {
					return numbers[1] + z*numbers[2]
				}
			}
		}
	default:
		return nil, notOneOf("an initializer", text, "fill_constant&VALUE", "uniform_random&SEED&LOW&HIGH",
			"gaussian_random&SEED&MEAN&DEVIATION", "truncated_gaussian_random&SEED&MEAN&DEVIATION")
	}
	return func(values []float32, stream uint64) {
		seed := math.Float64bits(numbers[0])
		if seed == 0 {
			seed = rand.Uint64()
		}
		random := rand.New(rand.NewPCG(seed, stream))
		for i := range values {
			values[i] = saturate(float32(draw(random)))
		}
	}, nil
}
