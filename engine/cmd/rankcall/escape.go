package main

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// escapeText spells out every character that could drive a terminal or hide other text.
func escapeText(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return escaped.String()
}

// escapeJSON is escapeText for JSON text, whose meaning it keeps. JSON encoders escape only the control characters
// below the space.
func escapeJSON(text []byte) []byte {
	unsafe := func(r rune) bool { return r > '~' && !strconv.IsPrint(r) }
	if !bytes.ContainsFunc(text, unsafe) {
		return text
	}
	var escaped bytes.Buffer
	for _, r := range string(text) {
		if !unsafe(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, `\u%04x`, unit)
		}
	}
	return escaped.Bytes()
}
