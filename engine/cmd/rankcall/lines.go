package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLine admits a full payload even if each of its bytes is written as \u0000.
const maxLine = 64 << 20

var errLongLine = fmt.Errorf("it is longer than %d MiB", maxLine>>20)

// withoutBOM drops a byte-order mark. If the mark says that the text is UTF-16, the text is converted to UTF-8.
func withoutBOM(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

type inputLine struct {
	number int
	text   []byte
	err    error // errLongLine, or why nothing more can be read.
}

// readLines sends each line that is not blank. It has a goroutine because no read of standard input can be cancelled.
func readLines(ctx context.Context, r io.Reader) <-chan inputLine {
	lines := make(chan inputLine)
	go func() {
		defer close(lines)
		reader := bufio.NewReader(withoutBOM(r))
		for number := 1; ; number++ {
			text, tooLong, err := readLine(reader)
			line := inputLine{number: number, text: bytes.TrimSpace(text)}
			if err != nil && err != io.EOF {
				line.err = err
			} else if tooLong {
				line.err = errLongLine
			}
			if len(line.text) > 0 || line.err != nil {
				select {
				case lines <- line:
				case <-ctx.Done():
					return
				}
			}
			if err != nil {
				return
			}
		}
	}()
	return lines
}

// readLine skips the rest of a line that is too long, where a bufio.Scanner would stop for good.
func readLine(reader *bufio.Reader) (text []byte, tooLong bool, err error) {
	var parts [][]byte
	for size, more := 0, true; more; {
		var part []byte
		part, more, err = reader.ReadLine()
		size += len(part)
		if size > maxLine {
			parts, tooLong = nil, true
		} else {
			parts = append(parts, bytes.Clone(part))
		}
	}
	return bytes.Join(parts, nil), tooLong, err
}
