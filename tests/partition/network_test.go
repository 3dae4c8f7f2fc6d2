//go:build partition

package partition

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"rankcall/tests/processes/rig"
)

// network is hosts around a router, each in a namespace of its own. The router drops packets without a word.
type network struct {
	t      *testing.T
	router *namespace
	hosts  int
}

type host struct {
	rig.Host
	ip   string
	port string // The router's link to it.
}

func newNetwork(t *testing.T) *network {
	n := &network{t: t, router: newNamespace(t)}
	require.NoError(t, n.router.inside(func() error { return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0) }))
	n.router.nft("add table ip partition", "add chain ip partition cuts { type filter hook forward priority 0; }")
	return n
}

func (n *network) addHost() host {
	own, port := newNamespace(n.t), fmt.Sprint("port", n.hosts)
	gateway, ip := fmt.Sprint("192.0.2.", 4*n.hosts+1), fmt.Sprint("192.0.2.", 4*n.hosts+2)
	n.hosts++
	n.router.ip(
		fmt.Sprintf("link add name %s type veth peer name uplink netns %d", port, own.thread),
		fmt.Sprintf("address add %s/30 dev %s", gateway, port),
		fmt.Sprintf("link set %s up", port))
	own.ip("address add "+ip+"/30 dev uplink", "link set uplink up", "route add default via "+gateway)
	return host{own.inside, ip, port}
}

// isolate drops all packets between these hosts and the others.
func (n *network) isolate(side ...host) {
	var ips []string
	for _, h := range side {
		ips = append(ips, h.ip)
	}
	set := "{ " + strings.Join(ips, ", ") + " }"
	n.router.nft(
		"add rule ip partition cuts ip saddr "+set+" ip daddr != "+set+" drop",
		"add rule ip partition cuts ip daddr "+set+" ip saddr != "+set+" drop")
}

func (n *network) heal() { n.router.nft("flush chain ip partition cuts") }

// throttle limits what a host receives to a rate such as "8mbit".
func (n *network) throttle(h host, rate string) {
	n.router.tc("qdisc add dev " + h.port + " root tbf rate " + rate + " burst 32k latency 50ms")
}

func (n *network) unthrottle(h host) { n.router.tc("qdisc delete dev " + h.port + " root") }
