package ps

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/stensor"
	"rankcall/engine/ps/internal/saves"
	"rankcall/engine/ps/internal/table"
)

// RecvAndSaveTable pulls the keys from 0 to the table's count of rows, and writes them as one of Paddle's tensors. The file
// has the table's name, in a directory of this machine, and appears only when it is whole.
func (c *Client) RecvAndSaveTable(ctx context.Context, id uint32, directory string) *Future {
	spec, err := c.tables.find(id, table.SparseKind, table.GeoKind)
	switch {
	case err != nil:
		return failed(err)
	case spec.Size == 0:
		return failed(errs.Argument("table %d has no count of rows, which is table_num in Paddle's text", id))
	case !filepath.IsLocal(spec.Name) || filepath.Base(spec.Name) != spec.Name:
		return failed(errs.Argument("the name of table %d is %q, and not that of a file", id, spec.Name))
	}
	return c.alone(ctx, exportTable, func(ctx context.Context) error {
		if err := os.MkdirAll(directory, 0o777); err != nil {
			return err
		}
		unfinished := filepath.Join(directory, ".rankcall-"+saves.NewID())
		file, err := os.Create(unfinished)
		if err != nil {
			return err
		}
		defer os.Remove(unfinished)
		if err := cmp.Or(c.export(ctx, spec, file), file.Sync(), file.Close()); err != nil {
			return err
		}
		return os.Rename(unfinished, filepath.Join(directory, spec.Name))
	})
}

func (c *Client) export(ctx context.Context, spec *table.Spec, out io.Writer) error {
	head := stensor.Head{Type: stensor.Float32, Shape: []int64{int64(spec.Size), int64(spec.PullWidth)}}
	_, err := out.Write(head.Append(nil))
	batch := max(1, min(8<<20, c.settings.MaxBodySize/2)/(12+4*spec.PullWidth))
	keys, values := make([]uint64, batch), make([]float32, batch*spec.PullWidth)
	for first := 0; first < spec.Size && err == nil; first += batch {
		count := min(batch, spec.Size-first)
		for i := range count {
			keys[i] = uint64(first + i)
		}
		pulled := values[:count*spec.PullWidth]
		if err = c.pullInTurn(ctx, spec.ID, keys[:count], pulled); err == nil {
			_, err = out.Write(fields.BytesOf(pulled))
		}
	}
	return err
}

// pullInTurn is a sparse pull for the call whose turn it is.
func (c *Client) pullInTurn(ctx context.Context, id uint32, keys []uint64, into []float32) error {
	parts, err := c.sparsePull(id, keys, into)
	if err != nil {
		return err
	}
	return c.exchange(ctx, optionsFor(pullSparse), parts)
}
