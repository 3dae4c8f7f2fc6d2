package snapshot_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"os"

	"rankcall/engine/snapshot"
)

// A rank sums the numbers of its steps, fails before step 6, and goes on from its keeper's memory.
func Example() {
	job := fmt.Sprint("example-", os.Getpid())
	keeper, err := snapshot.NewKeeper(snapshot.KeeperConfig{Job: job}) // In a process that outlives the ranks.
	check(err)
	defer keeper.Close()

	train(job, 6)
	train(job, -1)
	<-keeper.Done()
	// Output:
	// resumed from step 5
	// the sum is 55
}

func train(job string, failAt int64) {
	ctx := context.Background()
	rank, err := snapshot.NewRank(snapshot.RankConfig{Job: job, Rank: 0, WorldSize: 1})
	check(err)
	defer rank.Close()

	var done int64
	sum := make([]byte, 8)
	if generation, err := rank.Newest(ctx); !errors.Is(err, snapshot.ErrEmpty) {
		check(err)
		check(generation.Read(ctx, 0, "sum", sum))
		check(generation.Close())
		done = generation.Step()
		fmt.Println("resumed from step", done)
	}
	for step := done + 1; step <= 10; step++ {
		if step == failAt {
			return
		}
		binary.LittleEndian.PutUint64(sum, binary.LittleEndian.Uint64(sum)+uint64(step))
		_, err := rank.Save(ctx, step, false, []snapshot.Piece{{Name: "sum", Size: 8}}, [][]byte{sum})
		check(err)
	}
	fmt.Println("the sum is", binary.LittleEndian.Uint64(sum))
	check(rank.Finish(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
