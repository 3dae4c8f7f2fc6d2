package once

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnIDSetKeepsItsLastIDsInBoundedMemory(t *testing.T) {
	var s idSet
	for i := range 2*minRememberedIDs + 1 {
		s.add(strconv.Itoa(i))
	}
	assert.False(t, s.has("0"))
	assert.True(t, s.has(strconv.Itoa(minRememberedIDs)))
	assert.True(t, s.has(strconv.Itoa(2*minRememberedIDs)))
}
