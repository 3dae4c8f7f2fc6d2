package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"slices"

	"rankcall/engine/action"
)

// dataPlaceholder is how a rank's data of one zero byte appears in a report's JSON. No string in the report can
// contain this text, because its quotes would be escaped.
const dataPlaceholder = `"data":"AA=="`

// writeJSONLine writes a value as one line. The ranks' data in a report is encoded as it is written, so a large
// report is never in memory as text.
func writeJSONLine(w io.Writer, value any) error {
	var data [][]byte
	if report, ok := value.(*action.Report); ok {
		value, data = withPlaceholders(report)
	}
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	rest := escapeJSON(text)
	out := bufio.NewWriterSize(w, 64<<10) // It keeps its first error for Flush.
	for _, reply := range data {
		var before []byte
		before, rest, _ = bytes.Cut(rest, []byte(dataPlaceholder))
		_, _ = out.Write(before)
		_, _ = out.WriteString(`"data":"`)
		encoder := base64.NewEncoder(base64.StdEncoding, out)
		_, _ = encoder.Write(reply)
		_ = encoder.Close()
		_ = out.WriteByte('"')
	}
	_, _ = out.Write(rest)
	_ = out.WriteByte('\n')
	return out.Flush()
}

// withPlaceholders returns a copy of a report with a zero byte in place of each rank's data, and that data in order.
func withPlaceholders(report *action.Report) (*action.Report, [][]byte) {
	bare := *report
	bare.Ranks = slices.Clone(report.Ranks)
	var data [][]byte
	for i := range bare.Ranks {
		if rank := &bare.Ranks[i]; len(rank.Data) > 0 {
			data, rank.Data = append(data, rank.Data), []byte{0}
		}
	}
	return &bare, data
}
