package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"rankcall/engine/internal/monitor"
	"rankcall/engine/snapshot/internal/layout"
	"rankcall/engine/snapshot/internal/local"
)

// Generation is all pieces of one step. It is held, on every machine, until it is closed or its process ends. It is
// safe for concurrent use.
type Generation struct {
	client    *local.Client
	step      int64
	world     int
	committed *local.Call
	locations *locations
}

// PieceInfo describes a stored piece.
type PieceInfo struct {
	Name string
	Size int64
}

// newGeneration takes the answer to a request for a hold.
func newGeneration(call *local.Call, err error) (*Generation, error) {
	if err != nil {
		return nil, err
	}
	conn, err := call.Connection()
	if err != nil {
		return nil, err
	}
	client := local.NewClient(conn)
	return &Generation{client, call.Answer.Step, call.Answer.World, client.Start(local.Request{Op: local.OpWait}), newLocations()}, nil
}

// Step is the step that the ranks gave for the generation.
func (g *Generation) Step() int64 { return g.step }

// WorldSize is how many ranks wrote the generation.
func (g *Generation) WorldSize() int { return g.world }

// Wait returns once the generation is committed. If it never will be, the error wraps [action.ErrState] or
// [ErrRunEnded]. Pieces and Read wait too.
func (g *Generation) Wait(ctx context.Context) error { return g.committed.Wait(ctx) }

// Pieces lists, by name, what a rank held when the generation was written.
func (g *Generation) Pieces(ctx context.Context, rank int32) ([]PieceInfo, error) {
	call, err := g.client.Ask(ctx, local.Request{Op: local.OpPieces, Rank: rank})
	if err != nil {
		return nil, err
	}
	pieces := make([]PieceInfo, len(call.Answer.Names))
	for i, name := range call.Answer.Names {
		pieces[i] = PieceInfo{name, call.Answer.Sizes[i]}
	}
	return pieces, nil
}

// Read copies a whole piece that a rank held, from whichever machine has it, and checks it. into must have the piece's
// size. An unknown name or another size is [action.ErrArgument]. After another error, into holds nothing of use.
func (g *Generation) Read(ctx context.Context, rank int32, name string, into []byte) error {
	if err := layout.CheckName("piece's name", name); err != nil {
		return err
	}
	if g.locations.read(ctx, g.client, rank, name, into) {
		return nil
	}
	request := local.Request{Op: local.OpRead, Rank: rank, Name: name, Size: int64(len(into))}
	for {
		call, err := g.client.Ask(ctx, request)
		if err != nil {
			return err
		}
		if call.Answer.Streamed {
			err = readStream(ctx, call, into)
		} else {
			err = readExtents(ctx, call.Files, call.Answer.Extents, into)
			local.CloseAll(call.Files)
		}
		switch {
		case err == nil && layout.Checksum(into) == call.Answer.Checksum:
			return nil
		case err == nil:
			request.Source = call.Answer.Source + 1 // The keeper gives ErrLost when no source is left.
		case ctx.Err() != nil:
			return monitor.Unfinished(ctx, fmt.Errorf("piece %q has not been read", name))
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			if err := g.client.Err(); err != nil {
				return err
			}
			return fmt.Errorf("%w: the keeper has ended", ErrNoKeeper)
		default:
			return err
		}
	}
}

// readExtents copies from the keeper's memory. Reading the files is quicker than mapping pages that are used once.
func readExtents(ctx context.Context, files []*os.File, extents []local.Extent, into []byte) error {
	for i, extent := range extents {
		at := extent.At
		for block := range slices.Chunk(into[:extent.Size], local.BlockSize) {
			if _, err := files[i].ReadAt(block, at); err != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err())
			}
			at += int64(len(block))
		}
		into = into[extent.Size:]
	}
	return nil
}

// readStream receives what the keeper gets from other machines.
func readStream(ctx context.Context, call *local.Call, into []byte) error {
	stream, err := call.Connection()
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	for block := range slices.Chunk(into, local.BlockSize) {
		var header local.Answer
		if _, err := stream.Receive(&header); err != nil {
			return err
		}
		if header.Failure != nil {
			return header.Failure.Err()
		}
		if _, err := io.ReadFull(stream, block); err != nil {
			return err
		}
	}
	return nil
}

// Close lets the generation go.
func (g *Generation) Close() error {
	g.client.Close()
	g.locations.close()
	return nil
}
