package control

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"rankcall/engine/action"
	"rankcall/engine/control/internal/wire"
	"rankcall/engine/control/mindio"
	"rankcall/engine/internal/acclink"
	"rankcall/engine/internal/testcert"
	"rankcall/engine/internal/testnet"
)

func (c *cluster) dial() net.Conn { return testnet.Dial(c.t, c.Address()).TCPConn }

func (c *cluster) send(conn net.Conn, data []byte) net.Conn {
	_, err := conn.Write(data)
	require.NoError(c.t, err)
	return conn
}

func (c *cluster) sayHello(rank int32) net.Conn {
	return c.send(c.dial(), acclink.AppendHello(nil, rank))
}

// answered reads the answer to a hello, inside TLS if the cluster has it.
func (c *cluster) answered(conn net.Conn) net.Conn {
	if c.ca != nil {
		conn = tls.Client(conn, testcert.Unchecked(c.t, c.ca.Valid()))
	}
	_, err := io.ReadFull(conn, make([]byte, acclink.AnswerSize))
	require.NoError(c.t, err)
	return conn
}

// newIntroduction is the first frame of a new process of rank 0.
func newIntroduction() []byte {
	return encodeFrame(wire.TypeIntroduction, wire.EncodeJSON(newWorkerCore(0).self))
}

// register joins as a MindIO processor does.
func (c *cluster) register(conn net.Conn, rank int32) net.Conn {
	c.send(conn, encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(rank)))
	_, err := io.ReadFull(conn, encodeFrame(mindio.TypeRegister, mindio.Answer{}.Encode()))
	require.NoError(c.t, err)
	return conn
}

func (c *cluster) processor(rank int32) net.Conn {
	return c.register(c.answered(c.sayHello(rank)), rank)
}

func (c *cluster) awaitClosed(conn net.Conn) {
	_, err := io.Copy(io.Discard, conn)
	require.NotErrorIs(c.t, err, os.ErrDeadlineExceeded)
}

func (c *cluster) warnings() (all []string) {
	for _, entry := range c.logs.FilterLevelExact(zap.WarnLevel).All() {
		all = append(all, fmt.Sprint(entry.Message, entry.ContextMap()))
	}
	return all
}

// holdAction starts an action that rank 0 answers only when finish is called, and then must have answered well.
func (c *cluster) holdAction() (finish func()) {
	started, release, ended := make(chan struct{}), make(chan struct{}), make(chan outcome, 1)
	require.NoError(c.t, c.join(0).Handle("hold", func(ctx context.Context, _ Request) ([]byte, error) {
		close(started)
		select {
		case <-release:
		case <-ctx.Done():
		}
		return []byte("mine"), nil
	}))
	go func() {
		report, err := c.Call(testnet.Context(c.t), Named("hold", nil).OnRanks(0))
		ended <- outcome{report, err}
	}()
	<-started
	return func() {
		assert.Equal(c.t, action.ResultRunning, c.Report().Result)
		close(release)
		o := <-ended
		require.NoError(c.t, o.err)
		assert.Equal(c.t, "mine", string(o.report.Ranks[0].Data))
		assert.Zero(c.t, c.Status().Totals.Losses)
	}
}

func TestBadInputCostsOnlyItsConnection(t *testing.T) {
	random := make([]byte, 1000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	huge := encodeFrame(wire.TypeAnswer, nil)
	copy(huge[4:], "\xff\xff\xff\xff")
	registration := encodeFrame(mindio.TypeRegister, mindio.EncodeRegister(0))
	present := func(c *cluster, config *tls.Config) { c.awaitClosed(tls.Client(c.sayHello(1), config)) }

	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		for _, bad := range []struct {
			name, cause string
			needsTLS    bool
			do          func(*cluster)
		}{
			{"HTTP", "an HTTP request", false, func(c *cluster) {
				c.awaitClosed(c.send(c.dial(), []byte("GET / HTTP/1.1\r\nHost: x\r\n\r\n")))
			}},
			{"random bytes", "not a hello", false, func(c *cluster) { c.awaitClosed(c.send(c.dial(), random)) }},
			{"no hello", "version 0", false, func(c *cluster) { c.awaitClosed(c.send(c.dial(), registration)) }},
			{"half a hello", "closed the connection", false, func(c *cluster) {
				_ = c.send(c.dial(), acclink.AppendHello(nil, 1)[:8]).Close()
			}},
			{"a rank outside the world", "outside the world of 2", false, func(c *cluster) { c.awaitClosed(c.answered(c.sayHello(2))) }},
			{"4 GiB from a pending connection", "4294967295 bytes", false, func(c *cluster) {
				c.awaitClosed(c.send(c.answered(c.sayHello(1)), huge))
			}},
			{"4 GiB from a member", "4294967295 bytes", false, func(c *cluster) { c.awaitClosed(c.send(c.processor(1), huge)) }},
			{"another rank's reply", "names rank 0", false, func(c *cluster) {
				conn := c.send(c.processor(1), encodeFrame(wire.TypeAnswer, wire.Answer{Serial: 1, Data: []byte("forged")}.Encode()))
				c.register(c.send(conn, encodeFrame(5, mindio.Reply{SN: 1}.Encode(false))), 1)
			}},
			{"a duplicate processor", "already connected", false, func(c *cluster) {
				c.awaitClosed(c.send(c.answered(c.sayHello(0)), registration))
			}},
			{"a duplicate worker", "already connected", false, func(c *cluster) {
				intro := newIntroduction()
				c.awaitClosed(c.send(c.answered(c.sayHello(0)), intro))
				c.awaitClosed(c.send(c.answered(c.sayHello(0)), intro))
			}},
			{"no TLS", "TLS handshake", true, func(c *cluster) { c.awaitClosed(c.send(c.sayHello(1), registration)) }},
			{"an expired certificate", "expired", true, func(c *cluster) { present(c, testcert.Unchecked(c.t, ca.Expired())) }},
			{"a revoked certificate", "revoked", true, func(c *cluster) { present(c, testcert.Unchecked(c.t, ca.Revoked())) }},
			{"a foreign certificate", "authority", true, func(c *cluster) {
				present(c, testcert.Unchecked(c.t, testcert.New(c.t).Valid()))
			}},
			{"a bad certificate and a quick close", "expired", true, func(c *cluster) {
				conn := c.sayHello(1)
				require.NoError(c.t, tls.Client(conn, testcert.Unchecked(c.t, ca.Expired())).Handshake())
				_ = conn.Close()
			}},
			{"a forged record", "bad record MAC", true, func(c *cluster) {
				socket := c.processor(1).(*tls.Conn).NetConn()
				c.awaitClosed(c.send(socket, append([]byte{23, 3, 3, 0, 100}, random[:100]...)))
			}},
		} {
			if bad.needsTLS && ca == nil {
				continue
			}
			t.Run(bad.name, func(t *testing.T) {
				c := listen(t, ca, 2)
				finish := c.holdAction()
				bad.do(c)
				eventually(t, "a warning", func() bool { return len(c.warnings()) > 0 })
				finish()
				require.Len(t, c.warnings(), 1)
				assert.Contains(t, c.warnings()[0], bad.cause)
			})
		}
	})
}

func TestASplitHelloIsAccepted(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 2)
		hello := acclink.AppendHello(nil, 1)
		conn := c.send(c.dial(), hello[:5])
		finish := c.holdAction()
		c.register(c.answered(c.send(conn, hello[5:])), 1)
		finish()
		assert.Empty(t, c.warnings())
	})
}

func TestTheCauseOfADroppedLinkIsLoggedOnceThoughItsRankIsLost(t *testing.T) {
	c := listen(t, nil, 1, func(c *ControllerConfig) { c.Grace = ms })
	c.send(c.processor(0), []byte(strings.Repeat("\xff", acclink.HeaderSize)))
	assert.Contains(t, c.next(EventLost).Text, "4294967295")
	assert.Equal(t, 1, strings.Count(fmt.Sprint(c.warnings()), "4294967295"))
}

func TestPeersThatNeverReadOrSayNothingDelayNobody(t *testing.T) {
	plainAndTLS(t, func(t *testing.T, ca *testcert.CA) {
		c := listen(t, ca, 2)
		for range 8 {
			c.dial()
			c.sayHello(1)
		}
		c.send(c.answered(c.sayHello(0)), newIntroduction())
		c.join(1)
		require.NoError(t, c.WaitForWorld(testnet.Context(t)))

		// Rank 0 comes first, and gets more than its socket holds.
		ctx, cancel := context.WithCancel(testnet.Context(t))
		ended := make(chan *action.Report, 1)
		go func() {
			report, _ := c.Call(ctx, Call{Name: "echo", Groups: []Group{
				{Ranks: []int32{0}, Payload: make([]byte, MaxPayload)}, {Ranks: []int32{1}},
			}})
			ended <- report
		}()
		eventually(t, "rank 1's answer", func() bool { r := c.Report(); return r != nil && r.Count(action.StateOK) == 1 })
		cancel()
		assert.Equal(t, []string{"pending", "ok"}, states(<-ended))

		// What waits for it is bounded.
		for i := 0; !strings.Contains(fmt.Sprint(c.warnings()), "not reading"); i++ {
			require.Less(t, i, 1000)
			c.whileLocked(func() {
				assert.NoError(t, c.core.begin(Named("echo", make([]byte, 1<<20)).OnRanks(0), func(*action.Report, error) {}))
				c.core.cancel()
			})
		}
		c.mustCall(Named("echo", nil).OnRanks(1))
	})
}
