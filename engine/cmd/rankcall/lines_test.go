package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"

	"rankcall/engine/control"
)

func describeLines(t *testing.T, r io.Reader) (lines []string) {
	for line := range readLines(t.Context(), r) {
		lines = append(lines, fmt.Sprintf("%d %s %v", line.number, line.text[:min(len(line.text), 4)], line.err))
	}
	return lines
}

func TestLinesAsEditorsSaveThem(t *testing.T) {
	for _, text := range []string{
		"a\n\nb\n", "a\n \t\nb", "\uFEFFa\r\n\r\nb\r\n\r\n", "\xff\xfea\x00\n\x00\n\x00b\x00",
	} {
		assert.Equal(t, []string{"1 a <nil>", "3 b <nil>"}, describeLines(t, strings.NewReader(text)), "%q", text)
	}
}

func TestALongLineCostsOnlyItself(t *testing.T) {
	assert.Greater(t, maxLine, len(`\u0000`)*control.MaxPayload)
	longest := strings.Repeat("x", maxLine)
	input := io.MultiReader(strings.NewReader(longest), strings.NewReader("\nx"), strings.NewReader(longest), strings.NewReader("\nb"))
	assert.Equal(t, []string{"1 xxxx <nil>", "2  it is longer than 64 MiB", "3 b <nil>"}, describeLines(t, input))
}

func TestAFailedReadIsNotTheEndOfInput(t *testing.T) {
	input := io.MultiReader(strings.NewReader("abc\n"), iotest.ErrReader(errors.New("broken")))
	assert.Equal(t, []string{"1 abc <nil>", "2  broken"}, describeLines(t, input))
}
