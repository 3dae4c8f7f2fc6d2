package mtls

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
)

// checkLinksEvery is how often the files are looked at while any link is watched.
const checkLinksEvery = time.Second

// link is a connection whose handshake has succeeded.
type link struct {
	sent []*x509.Certificate
	end  func(cause error)
	// checked is the last version of the files that is known to allow the peer. A new link has 0, because the files may
	// have changed during its handshake.
	checked uint64
}

// linkSet has a lock of its own, so that watching a link never waits for a file.
type linkSet struct {
	mu  sync.Mutex
	all map[*link]struct{}
	// checking is true while a check is due or running. There is never more than one.
	checking bool
}

// Watch follows a link whose handshake has succeeded, given the certificates that its peer sent. If the files later
// revoke the peer, or no longer have its CA, it calls end once, on another goroutine. No date ends a link.
//
// Call stop when the link closes. It does not wait, so a call of end may still follow it.
func (s *Source) Watch(sent []*x509.Certificate, end func(cause error)) (stop func()) {
	l := &link{sent: sent, end: end}
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	s.links.all[l] = struct{}{}
	if !s.links.checking {
		s.links.checking = true
		time.AfterFunc(checkLinksEvery, s.checkLinks)
	}
	return func() { s.links.remove(l) }
}

func (s *Source) checkLinks() {
	if links := s.links.list(); len(links) > 0 {
		current := s.current()
		for _, l := range links {
			if l.checked == current.version {
				continue
			}
			l.checked = current.version
			if err := current.peers.withdrawn(l.sent); err != nil && s.links.remove(l) {
				err = fmt.Errorf("the peer's certificate %w", err)
				s.log.Warn("closing the link of a peer that is no longer trusted", zap.Error(err))
				l.end(err)
			}
		}
	}
	s.links.mu.Lock()
	defer s.links.mu.Unlock()
	s.links.checking = len(s.links.all) > 0
	if s.links.checking {
		time.AfterFunc(checkLinksEvery, s.checkLinks)
	}
}

func (set *linkSet) list() []*link {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.all))
}

// remove reports whether the link was in the set.
func (set *linkSet) remove(l *link) bool {
	set.mu.Lock()
	defer set.mu.Unlock()
	_, found := set.all[l]
	delete(set.all, l)
	return found
}
