package jobdir

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
)

// launcher is the torchrun that may restart a job.
type launcher struct {
	// Directory is the inode of the job's directory. It keeps a copy of the directory from seeming to have a launcher.
	Directory uint64
	// These three identify the process. A pid is valid only in its namespace, and only the start time tells the process
	// from a later one with the same pid.
	Namespace string
	PID       int
	Started   string
}

// hasLauncher reports whether the job's launcher is alive, as far as this machine can see.
func (d Dir) hasLauncher() bool {
	var l launcher
	text, _ := os.ReadFile(d.Private("launcher"))
	if json.Unmarshal(text, &l) != nil || l.Directory != d.Identity().Inode {
		return false
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	if l.Namespace != fmt.Sprintf("%s %s", bytes.TrimSpace(boot), namespace) {
		return false
	}
	// The state and the start time are the 1st and the 20th field after the process's name.
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", l.PID))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	return len(fields) >= 20 && string(fields[0]) != "Z" && string(fields[19]) == l.Started
}
