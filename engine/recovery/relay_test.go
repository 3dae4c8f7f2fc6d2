package recovery

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"rankcall/engine/action"
	"rankcall/engine/internal/testnet"
	"rankcall/engine/recovery/internal/decide"
)

func TestMain(m *testing.M) { testnet.Main(m) }

// startJob starts machines with one rank each, whose supervisors have said that they are guarded.
func startJob(t *testing.T, machines int, heartbeatTimeout time.Duration) (relays []*Relay, supervisors []*supervisor) {
	address := "127.0.0.1:0"
	for machine := range machines {
		relay, err := NewRelay(Config{
			Job: "job", WorldSize: machines, Machine: machine, Machines: machines, Coordinator: address, HeartbeatTimeout: heartbeatTimeout,
		})
		require.NoError(t, err)
		t.Cleanup(func() { _ = relay.Close() })
		address = relay.Status().Coordinator
		s := connect(t, relay)
		s.send(`{"state": {"rank": %d, "guarded": true}, "note": "a note"}`, machine)
		require.Equal(t, decide.Directive{Order: decide.Run}, s.next())
		require.NoError(t, relay.worker.WaitJoined(t.Context()))
		relays, supervisors = append(relays, relay), append(supervisors, s)
	}
	return relays, supervisors
}

type supervisor struct {
	t *testing.T
	net.Conn
	directives *json.Decoder
}

func connect(t *testing.T, relay *Relay) *supervisor {
	conn, err := net.Dial("unix", relay.Status().Socket)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &supervisor{t, conn, json.NewDecoder(conn)}
}

func (s *supervisor) send(format string, arguments ...any) {
	_, err := fmt.Fprintf(s, format+"\n", arguments...)
	require.NoError(s.t, err)
}

func (s *supervisor) next() (directive decide.Directive) {
	require.NoError(s.t, s.directives.Decode(&directive))
	return directive
}

// restart takes all supervisors through one recovery.
func restart(t *testing.T, relay *Relay, supervisors []*supervisor) {
	connect(t, relay).send(`{"report": {"kind": "stalled", "rank": -1, "cause": "it hangs"}}`)
	for rank, s := range supervisors {
		directive := s.next()
		require.Equal(t, decide.Kill, directive.Order)
		require.Equal(t, "it hangs", directive.Trouble.Cause)
		s.send(`{"state": {"rank": %d, "guarded": true, "gone": true}}`, rank)
	}
	for rank, s := range supervisors {
		require.Equal(t, decide.Directive{Order: decide.Run, Attempt: 1}, s.next())
		s.send(`{"state": {"rank": %d, "guarded": true, "attempt": 1}}`, rank)
	}
}

func TestARecoveryAndAPreemptionAcrossMachines(t *testing.T) {
	relays, supervisors := startJob(t, 3, 0)
	restart(t, relays[2], supervisors)

	supervisors[1].send(`{"report": {"kind": "signalled", "attempt": 1, "rank": 1, "cause": "SIGTERM"}}`)
	for rank, s := range supervisors {
		require.Equal(t, decide.StatusRetry, s.next().Status)
		select {
		case <-relays[rank].Done():
			t.Fatal("the relay is done while its rank is saving")
		default:
		}
		s.send(`{"state": {"rank": %d, "guarded": true, "attempt": 1, "gone": true}}`, rank)
		<-relays[rank].Done()
		require.Equal(t, []string{"a note"}, relays[rank].Status().Notes)
		require.NoError(t, relays[rank].Close())
		require.ErrorIs(t, s.directives.Decode(new(any)), io.EOF)
	}
}

func TestALostMachineEndsTheJobOnTheOthers(t *testing.T) {
	for lost, cause := range []string{"the machine of rank 0 is lost", "a machine is lost (its ranks: 1)"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			relays, supervisors := startJob(t, 2, time.Second)
			restart(t, relays[0], supervisors)
			// A relay that closes drops its supervisors first, and a lost machine does not.
			require.NoError(t, relays[lost].worker.Close())
			if lost == 0 {
				require.NoError(t, relays[0].controller.Close())
			}
			directive := supervisors[1-lost].next()
			require.Equal(t, decide.End, directive.Order)
			require.Equal(t, cause, directive.Trouble.Cause)
		})
	}
}

func TestABadLineCostsOnlyItsConnection(t *testing.T) {
	relays, supervisors := startJob(t, 1, 0)
	for _, line := range []string{
		`not JSON`, `{"state": {"rank": 1}}`, `{"state": {"rank": -1}}`, `{"report": {"kind": "other"}}`, strings.Repeat(" ", 1<<17),
	} {
		stranger := connect(t, relays[0])
		_, _ = fmt.Fprintln(stranger, line) // The relay may hang up before the end of a long line.
		require.Error(t, stranger.directives.Decode(new(any)))
	}
	restart(t, relays[0], supervisors)
}

func TestBadSettingsAreRefused(t *testing.T) {
	for _, config := range []Config{
		{WorldSize: 2, Machines: 3, Coordinator: "127.0.0.1:0"},
		{WorldSize: 2, Machines: 2, Machine: 2, Coordinator: "127.0.0.1:0"},
		{WorldSize: 2, Machines: 2, Machine: 1},
		{WorldSize: 2, Machines: 2, Coordinator: "0.0.0.0:0"},
	} {
		_, err := NewRelay(config)
		require.ErrorIs(t, err, action.ErrArgument)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add([]byte(`{"state": {"rank": 1, "guarded": true}, "report": {"kind": "died", "at": {"step": 3}}, "note": "n"}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		r := &Relay{config: Config{WorldSize: 2}, machine: decide.NewMachine(), notes: map[string]bool{}}
		if m, err := r.parse(line); err == nil {
			r.take(m)
			require.LessOrEqual(t, r.machine.Summary().Guarded, 2)
		}
	})
}
