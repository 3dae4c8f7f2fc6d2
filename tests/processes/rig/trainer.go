package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"slices"

	"rankcall/engine/snapshot"
)

// trainerVariable makes the test's binary a trainer. Its value is a trainerConfig, as JSON.
const trainerVariable = "RANKCALL_TEST_TRAINER"

type trainerConfig struct {
	snapshot.RankConfig
	ShardSize int
}

// trainer is a rank that takes snapshots of its model.
type trainer struct {
	config trainerConfig
	rank   *snapshot.Rank
	model  *model
	spans  []snapshot.Span // Of a copy that is half done.
}

func init() {
	config := os.Getenv(trainerVariable)
	if config == "" {
		return
	}
	t := new(trainer)
	if err := json.Unmarshal([]byte(config), &t.config); err != nil {
		log.Fatal(err)
	}
	Obey(Commands{
		"resume": t.resume, "train": t.train, "save": t.save, "read": t.read,
		"copy-half": t.copyHalf, "copy-rest": t.copyRest, "scribble": t.scribble,
		"finish": func(ctx context.Context, _ int) error { return t.rank.Finish(ctx) },
		"digest": func(context.Context, int) error { return printValue(t.model.digest()) },
	})
	os.Exit(0)
}

// valuePrefix marks a command's result, which comes on a line of its own before the "ok".
const valuePrefix = "= "

func printValue(value any) error {
	_, err := fmt.Print(valuePrefix, value, "\n")
	return err
}

// resume joins the job, loads the newest generation if there is one, and gives the step.
func (t *trainer) resume(ctx context.Context, _ int) (err error) {
	if t.rank, err = snapshot.NewRank(t.config.RankConfig); err != nil {
		return err
	}
	generation, err := t.rank.Newest(ctx)
	if errors.Is(err, snapshot.ErrEmpty) {
		t.model, err = newModel(t.config.Rank, t.config.ShardSize), nil
	} else if err == nil {
		t.model, err = load(ctx, generation, t.config.Rank)
	}
	if err != nil {
		return err
	}
	return printValue(t.model.step)
}

// read gives the digest of any rank in the newest generation, and does not join the job.
func (t *trainer) read(ctx context.Context, rank int) error {
	generation, err := snapshot.Newest(ctx, t.config.Job, t.config.Machine)
	if err != nil {
		return err
	}
	m, err := load(ctx, generation, int32(rank))
	if err != nil {
		return err
	}
	return printValue(m.digest())
}

// load closes the generation.
func load(ctx context.Context, generation *snapshot.Generation, rank int32) (*model, error) {
	defer generation.Close()
	pieces, err := generation.Pieces(ctx, rank)
	if err != nil {
		return nil, err
	}
	if len(pieces) != len(pieceNames) {
		return nil, fmt.Errorf("rank %d has the pieces %v", rank, pieces)
	}
	data := make([][]byte, len(pieces))
	for _, piece := range pieces {
		i := slices.Index(pieceNames, piece.Name)
		data[i] = make([]byte, piece.Size)
		if err := generation.Read(ctx, rank, piece.Name, data[i]); err != nil {
			return nil, err
		}
	}
	return modelOf(rank, generation.Step(), data), nil
}

// train takes some steps, and gives those that were recorded.
func (t *trainer) train(ctx context.Context, steps int) error {
	recorded := []int64{}
	for range steps {
		t.model.advance()
		saved, err := t.rank.Save(ctx, t.model.step, false, t.model.pieces, t.model.data)
		if err != nil {
			return err
		}
		if saved {
			recorded = append(recorded, t.model.step)
		}
	}
	list, _ := json.Marshal(recorded)
	return printValue(string(list))
}

// save takes one step, and returns once its generation is committed.
func (t *trainer) save(ctx context.Context, _ int) error {
	t.model.advance()
	if _, err := t.rank.Save(ctx, t.model.step, true, t.model.pieces, t.model.data); err != nil {
		return err
	}
	generation, err := t.rank.Hold(ctx)
	if err != nil {
		return err
	}
	defer generation.Close()
	return generation.Wait(ctx)
}

// copyHalf takes one step, and stops in the middle of its copy.
func (t *trainer) copyHalf(ctx context.Context, _ int) (err error) {
	t.model.advance()
	if _, err := t.rank.Begin(ctx, t.model.step, true); err != nil {
		return err
	}
	t.spans, err = t.rank.Reserve(ctx, t.model.pieces)
	for i, span := range t.spans {
		copy(span.Bytes[:len(span.Bytes)/2], t.model.data[i][span.Offset:])
	}
	return err
}

// copyRest goes on from copyHalf, and commits.
func (t *trainer) copyRest(context.Context, int) error {
	for i, span := range t.spans {
		copy(span.Bytes, t.model.data[i][span.Offset:])
	}
	return t.rank.Commit()
}

// scribble goes on from copyHalf with bytes that no model has, and commits them.
func (t *trainer) scribble(context.Context, int) error {
	for _, span := range t.spans {
		copy(span.Bytes, slices.Repeat([]byte{0xEE}, len(span.Bytes)))
	}
	return t.rank.Commit()
}
