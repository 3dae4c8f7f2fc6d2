package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRanges(t *testing.T) {
	for text, want := range map[string][]int32{
		"0": {0}, "0,2,5-7": {0, 2, 5, 6, 7}, " 7 , 1 - 2 ": {7, 1, 2}, "3-3": {3}, "09": {9},
	} {
		got, err := newRankSet(10).addRanges(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		" ": "no rank", "3-1": "reversed", "0-3,2": "rank 2 is listed twice", "0-9223372036854775807": "rank 10 is outside 0-9",
		"-1": `"-1" is not`, "1-": `"1-" is not`, "1,,2": `"" is not`, "1 2": `"1 2" is not`, "1-2-3": `"1-2-3" is not`,
	} {
		_, err := newRankSet(10).addRanges(text)
		assert.ErrorContains(t, err, want, text)
	}
}
