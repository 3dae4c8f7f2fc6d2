package processes

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/engine/bus"
	"rankcall/engine/rpc"
	"rankcall/engine/transport"
	"rankcall/tests/processes/rig"
)

// rankVariable makes this program a rank. It has the system, the rank and the table, with spaces between them.
const rankVariable = "RANKCALL_TEST_RANK"

func init() {
	if words := strings.Fields(os.Getenv(rankVariable)); len(words) > 0 {
		rank, _ := strconv.Atoi(words[1])
		rig.Obey(map[string]func(int, []string) rig.Commands{"bus": busCommands, "rpc": rpcCommands}[words[0]](rank, words[2:]))
		os.Exit(0)
	}
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func busCommands(rank int, table []string) rig.Commands {
	const large, small = 1, 2 // Interceptors. One message fills the queue of the first.
	b, err := bus.New(bus.Config{Options: transport.Options{MaxBodySize: 4096, QueueSize: 4096, CallTimeout: -1, ConnectTimeout: -1}})
	must(err)
	must(b.AddInterceptor(large))
	must(b.AddInterceptor(small))
	must(b.Init(rank, table, ""))
	filling := &bus.Message{DstID: large, Vars: []bus.Var{{Type: bus.Uint8, Shape: []int64{3000}, Data: make([]byte, 3000)}}}
	return rig.Commands{
		"meet": func(ctx context.Context, _ int) error { return b.Barrier(ctx) },
		"look": func(ctx context.Context, _ int) error { return b.Barrier(expired(ctx)) },
		"ping": func(ctx context.Context, to int) error { return b.Send(ctx, to, &bus.Message{DstID: small}) },
		"hang": func(ctx context.Context, to int) error {
			held := make(chan error, 1)
			must(b.Send(ctx, to, filling))
			must(b.StartSend(ctx, to, filling, func(err error) { held <- err }))
			must(b.Send(ctx, to, &bus.Message{DstID: small})) // So the one before it has arrived.
			fmt.Println("held")
			return <-held
		},
	}
}

func rpcCommands(rank int, table []string) rig.Commands {
	const answered, held = 0, 1 // Consumers.
	s, err := rpc.NewServer(rpc.Config{Rank: rank, Table: table})
	must(err)
	must(s.Initialize(context.Background()))
	handler := func(r *rpc.Request) {
		if r.ConsumerID == answered {
			must(r.Reply())
		}
	}
	service, err := s.AddService(context.Background(), handler, true)
	must(err)
	ping := func(ctx context.Context, to int) error { _, err := service.Call(ctx, to, answered); return err }
	return rig.Commands{
		"meet": func(ctx context.Context, _ int) error { _, err := s.AddService(ctx, handler, true); return err },
		"look": func(ctx context.Context, _ int) error {
			_, err := s.AddService(expired(ctx), handler, true)
			return err
		},
		"ping": ping,
		"hang": func(ctx context.Context, to int) error {
			ended := make(chan error, 1)
			must(service.SendRequest(ctx, to, held, func(_ *rpc.Message, err error) { ended <- err }))
			must(ping(ctx, to)) // So the one before it has arrived.
			fmt.Println("held")
			return <-ended
		},
	}
}

func expired(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, 0)
	cancel()
	return ctx
}

// startRanks returns ranks of the bus or of the RPC server, once they have all met.
func startRanks(t *testing.T, system string, count int) (ranks []*rig.Program) {
	var table []string
	for range count {
		table = append(table, rig.ReserveAddress(t))
	}
	for rank := range count {
		p := rig.Local.Program(t, fmt.Sprintf("%s=%s %d %s", rankVariable, system, rank, strings.Join(table, " ")))
		p.Tell("meet")
		ranks = append(ranks, p)
	}
	for _, p := range ranks {
		require.Equal(t, "ok", p.Answer())
	}
	return ranks
}
