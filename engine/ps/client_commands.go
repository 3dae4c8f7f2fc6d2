package ps

import (
	"context"

	"rankcall/engine/internal/errs"
	"rankcall/engine/internal/fields"
	"rankcall/engine/internal/pb"
	"rankcall/engine/ps/internal/table"
)

// PushGlobalStep adds to the table's sum on every server.
func (c *Client) PushGlobalStep(ctx context.Context, id uint32, steps int64) *Future {
	if steps < 0 {
		return failed(errs.Argument("the steps are negative: %d", steps))
	}
	request := c.request(pushGlobalStep, id)
	request.Data = append(countParam(1), fields.BytesOf([]uint64{uint64(steps)})...)
	return c.sendForTable(ctx, request, nil, table.StepKind)
}

// Shrink lets show and click of a sparse table's rows decay, and drops those that are rare or old.
func (c *Client) Shrink(ctx context.Context, id uint32) *Future {
	return c.sendForTable(ctx, c.request(shrink, id, []byte("0")), nil, table.SparseKind) // Paddle wants a threshold, and ignores it.
}

// Stat has a table's counts over all servers.
type Stat struct {
	// Rows counts the rows of a sparse or a geo table, and Extended counts those that have embedx.
	Rows, Extended int64
	// Steps is the sum of a global-step table.
	Steps int64
}

// TableStat is Paddle's print_table_stat, without the printing.
func (c *Client) TableStat(ctx context.Context, id uint32) *Result[Stat] {
	each := make([]Stat, len(c.servers))
	return resultOf(c.sendForTable(ctx, c.request(tableStat, id), func(server int, reply *pb.PsReply, _ []byte) error {
		r := fields.Reader{Rest: reply.Data}
		each[server] = Stat{Rows: r.Int64(), Extended: r.Int64()}
		return r.Err
	}), func() (all Stat) {
		for _, stat := range each {
			if c.tables.specs[id].Kind == table.StepKind {
				all.Steps = max(all.Steps, stat.Rows)
			} else {
				all.Rows, all.Extended = all.Rows+stat.Rows, all.Extended+stat.Extended
			}
		}
		return all
	})
}

// StopServer stops all the servers, even if other clients are using them.
func (c *Client) StopServer(ctx context.Context) *Future {
	return c.sendToAll(ctx, stopServer, AllTables, nil)
}
