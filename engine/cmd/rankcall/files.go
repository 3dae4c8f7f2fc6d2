package main

import (
	"fmt"
	"io"
	"os"
)

// readText reads a file, and refuses it if it has more than limit bytes. The limit must be a whole number of MiB.
func readText(path string, limit int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(withoutBOM(file), int64(limit)+1))
	if len(text) > limit {
		return "", fmt.Errorf("%s is longer than %d MiB", path, limit>>20)
	}
	return string(text), err
}
