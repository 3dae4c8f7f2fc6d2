// Package jobdir reads the directory of a job that rankcall.torch guards. The job's ranks write it, in
// capi/python/rankcall/torch/_directory.py and _incident_file.py.
package jobdir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"rankcall/engine/internal/errs"
)

// Dir is the absolute path of a job's directory.
type Dir string

const privateFolder = ".rankcall"

var checkpointName = regexp.MustCompile(`^step-(\d{9,18})(\.pt)?$`)

// Find checks that a path is a guarded job's directory, or was one.
func Find(path string) (Dir, error) {
	if path == "" {
		return "", errs.Argument("the job's directory is an empty text")
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	d := Dir(absolute)
	_, err = os.Stat(d.Private(""))
	switch {
	case err == nil:
		return d, nil
	case errors.Is(err, unix.ENOTDIR):
		return "", errs.Argument("%s is not a directory: give the one that the job's Guard has", d)
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	}
	// The first release made no private folder.
	checkpoints, err := d.Checkpoints()
	if errors.Is(err, fs.ErrNotExist) {
		return "", errs.Argument("there is no directory %s", d)
	}
	if err == nil && len(checkpoints) == 0 {
		return "", errs.Argument("no guarded job has used %s: give the directory that the job's Guard has", d)
	}
	return d, err
}

// Private is the path of a file among those that the job keeps for itself.
func (d Dir) Private(name string) string { return filepath.Join(string(d), privateFolder, name) }

// Attempt is the name of the attempt that uses the directory, or last did.
func (d Dir) Attempt() (string, error) {
	name, err := os.ReadFile(d.Private("owner"))
	return string(name), err
}

// IsInUse reports whether a rank or a supervisor holds the directory's lock, or a launcher on this machine may start
// the ranks again. On a file system whose locks do not reach across machines, it sees only this machine's.
func (d Dir) IsInUse() bool { return d.isLocked() || d.hasLauncher() }

// isLocked reports whether any process holds a lock on the lock file. It takes no lock itself, so it cannot keep a job
// out.
func (d Dir) isLocked() bool {
	file, err := os.Open(d.Private("lock"))
	if err != nil {
		return false
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}

// Identity tells a directory from its copies. Either field is enough for a match, because on another machine the same
// directory may have another path or, on some file systems, another inode.
type Identity struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

func (d Dir) Identity() Identity {
	path, _ := filepath.EvalSymlinks(string(d))
	var info unix.Stat_t
	_ = unix.Stat(string(d), &info)
	return Identity{path, info.Ino}
}

func (i Identity) Matches(other Identity) bool { return i.Path == other.Path || i.Inode == other.Inode }

// HasUnendedAttempt reports whether an attempt has begun to train, and has neither finished nor had an incident.
func (d Dir) HasUnendedAttempt() bool {
	_, err := os.Stat(d.Private("running"))
	return err == nil
}

// Checkpoint describes a checkpoint that has been written completely. It is a file or a folder.
type Checkpoint struct {
	Name    string    `json:"name"`
	Step    int64     `json:"step"`
	Written time.Time `json:"written"`
	// Provisional says that the checkpoint has only rank 0's state.
	Provisional bool `json:"provisional"`
}

// Checkpoints lists the directory's checkpoints, the oldest first.
func (d Dir) Checkpoints() ([]Checkpoint, error) {
	entries, err := os.ReadDir(string(d))
	checkpoints := []Checkpoint{}
	for _, entry := range entries {
		match := checkpointName.FindStringSubmatch(entry.Name())
		if match == nil {
			continue
		}
		info, err := entry.Info()
		if err != nil { // A newer checkpoint has just replaced it.
			continue
		}
		step, _ := strconv.ParseInt(match[1], 10, 64)
		_, unmarked := os.Lstat(d.Private("provisional-" + strconv.FormatInt(step, 10)))
		checkpoints = append(checkpoints, Checkpoint{entry.Name(), step, info.ModTime().UTC(), unmarked == nil})
	}
	slices.SortFunc(checkpoints, func(a, b Checkpoint) int { return cmp.Compare(a.Step, b.Step) })
	return checkpoints, err
}
