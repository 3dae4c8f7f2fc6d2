package main

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPanicBecomesAnInternalError(t *testing.T) {
	const internal = 11
	require.EqualValues(t, internal, runExport(nil, func() error { panic("a bug") }))
}
