package main

import (
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

func newLogger(w io.Writer) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(escapingWriter{w})), zap.InfoLevel))
}

// escapingWriter escapes unprintable characters in the log. Each Write must be a whole entry. Text from peers appears
// only in an entry's fields, which are JSON.
type escapingWriter struct{ io.Writer }

func (w escapingWriter) Write(entry []byte) (int, error) {
	_, err := w.Writer.Write(escapeJSON(entry))
	return len(entry), err
}
