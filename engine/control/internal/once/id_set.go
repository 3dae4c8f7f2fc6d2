package once

import "hash/maphash"

// minRememberedIDs is how many of the ids that were last added an [idSet] has at least. It has at most twice as many.
const minRememberedIDs = 1 << 19

var idSeed = maphash.MakeSeed()

// idSet remembers ids by a 64-bit hash, in bounded memory. A collision refuses a new id, and never repeats an old one.
// The zero value is empty.
type idSet struct {
	newer, older map[uint64]struct{}
}

func (s *idSet) add(id string) {
	if s.newer == nil || len(s.newer) == minRememberedIDs {
		s.newer, s.older = map[uint64]struct{}{}, s.newer
	}
	s.newer[maphash.String(idSeed, id)] = struct{}{}
}

func (s *idSet) has(id string) bool {
	hash := maphash.String(idSeed, id)
	_, isNewer := s.newer[hash]
	_, isOlder := s.older[hash]
	return isNewer || isOlder
}
