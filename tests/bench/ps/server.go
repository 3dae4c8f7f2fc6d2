package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"rankcall/engine/ps"
	"rankcall/engine/transport"
)

// These agree with the file.
const (
	configFile              = "tables.txt"
	sparseTable, denseTable = 0, 1
	pullWidth, pushWidth    = 9, 12
	rowBytes                = 8 + 4*16
	usualDenseSize          = 10_000_000
	denseRate               = 0.5
)

const (
	usualBatchSize = 10_000
	drawnKeys      = 2_000_000 // In all the batches.
	zipfExponent   = 1.1
)

var (
	batchSize, denseSize              int
	pushed, pulled, gradient, weights []float32
)

func setSizes(batch, dense int) {
	batchSize, denseSize = batch, dense
	pushed = slices.Repeat([]float32{1, 1, 0, .1, .1, .1, .1, .1, .1, .1, .1, .1}, batchSize)
	pulled = make([]float32, batchSize*pullWidth)
	gradient = slices.Repeat([]float32{1}, denseSize)
	weights = make([]float32, denseSize)
}

func tables() string {
	return strings.ReplaceAll(string(must(os.ReadFile(configFile))), fmt.Sprint(usualDenseSize), fmt.Sprint(denseSize))
}

// bodyLimit is the default, unless the dense table needs more.
func bodyLimit() int { return max(transport.DefaultMaxBodySize, 4*denseSize+1<<20) }

// server is a process, and our client of it.
type server struct {
	process *exec.Cmd
	client  *ps.Client

	rows        int
	batches     [][]uint64
	next        int
	densePushes int
}

func start(address string, command ...string) *server {
	s := &server{process: exec.Command(command[0], command[1:]...)}
	s.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(s.process.Start())
	s.client = must(ps.NewClient(ps.ClientConfig{
		Tables: must(ps.NewTables(tables())), Servers: []string{address},
		Options: transport.Options{ConnectTimeout: time.Minute, MaxBodySize: bodyLimit()},
	}))
	must(s.client.TableStat(ctx, sparseTable).Wait())
	return s
}

func (s *server) stop() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

func (s *server) residentBytes() int {
	var total, resident int
	must(fmt.Sscan(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/statm", s.process.Process.Pid)))), &total, &resident))
	return resident * os.Getpagesize()
}

// keyOf scatters the rows' numbers, as hashed features are.
func keyOf(row uint64) uint64 { return (row + 1) * 0xd6e8feb86659fd93 }

// fill makes the rows in a random order, so that the popular ones are not neighbours.
func (s *server) fill(rows int) {
	random := rand.New(rand.NewPCG(1, 2))
	keys := make([]uint64, batchSize)
	for batch := range slices.Chunk(random.Perm(rows), batchSize) {
		for i, row := range batch {
			keys[i] = keyOf(uint64(row))
		}
		check(s.client.PushSparse(ctx, sparseTable, keys[:len(batch)], pushed[:len(batch)*pushWidth]).Wait())
	}
	if stat := must(s.client.TableStat(ctx, sparseTable).Wait()); stat.Rows != int64(rows) {
		panic(fmt.Sprintf("%d rows were pushed, and there are %+v", rows, stat))
	}
	s.rows = rows
	zipf := rand.NewZipf(random, zipfExponent, 1, uint64(rows-1))
	for range drawnKeys / batchSize {
		for i := range keys {
			keys[i] = keyOf(zipf.Uint64())
		}
		s.batches = append(s.batches, slices.Clone(keys))
	}
}

func (s *server) batch() []uint64 {
	s.next++
	return s.batches[s.next%len(s.batches)]
}

func (s *server) pullSparse() {
	last := pulled[(batchSize-1)*pullWidth:]
	clear(last)
	check(s.client.PullSparse(ctx, sparseTable, s.batch(), pulled).Wait())
	if last[0] >= 0 || slices.Max(last[1:]) == 0 && slices.Min(last[1:]) == 0 {
		panic(fmt.Sprint("a row that has been pushed down is ", last))
	}
}

func (s *server) pushSparse() { check(s.client.PushSparse(ctx, sparseTable, s.batch(), pushed).Wait()) }

func (s *server) pushAndPullDense() {
	check(s.client.PushDense(ctx, denseTable, gradient).Wait())
	check(s.client.PullDense(ctx, denseTable, weights).Wait())
	if s.densePushes++; weights[denseSize-1] != -denseRate*float32(s.densePushes) {
		panic(fmt.Sprint("after ", s.densePushes, " pushes a weight is ", weights[denseSize-1]))
	}
}
