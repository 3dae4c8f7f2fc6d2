package console

// This file has what a console leaves in the job's directory.

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"

	"rankcall/engine/internal/history"
	"rankcall/engine/internal/jobdir"
)

const (
	contactPrefix = "console-"
	historyFile   = "history.json"
)

// contact is all that a client needs to reach a console.
type contact struct {
	Directory   jobdir.Identity `json:"directory"`
	Host        string          `json:"host"`
	Address     string          `json:"address"`
	Certificate string          `json:"certificate"`
	Token       string          `json:"token"`
}

func readerContactPath(d jobdir.Dir, attempt string) string {
	return d.Private(contactPrefix + attempt + ".json")
}

func ownerContactPath(d jobdir.Dir, attempt string) string {
	return d.Private(contactPrefix + attempt + ".owner.json")
}

// handover is what one attempt's console leaves to the next.
type handover struct {
	history.Past
	// The next attempt reuses the page's port and secret, so that a browser follows the job through a restart.
	PagePort   uint16 `json:"page_port"`
	PageSecret string `json:"page_secret"`
}

const (
	likeCheckpoints fs.FileMode = 0o666 // The umask decides.
	onlyOwner       fs.FileMode = 0o600
)

// writeJSON replaces a file atomically. With the mode onlyOwner, it writes nothing if the file system would let other
// users read the file.
func writeJSON(path string, mode fs.FileMode, value any) error {
	draft, err := os.OpenFile(path+"."+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	info, err := draft.Stat()
	if err == nil && mode == onlyOwner && info.Mode().Perm()&0o077 != 0 {
		err = fmt.Errorf("the file system cannot keep %s from other users", path)
	}
	if err == nil {
		err = json.NewEncoder(draft).Encode(value)
	}
	if err := cmp.Or(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}

func readJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(text, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}
