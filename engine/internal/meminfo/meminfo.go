// Package meminfo reads how much memory a process can take before the kernel kills something for it.
package meminfo

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Pool is memory whose exhaustion would get the process killed: the machine's, or a cgroup's.
type Pool struct {
	Name        string
	Free, Total int64
}

// Machine is the name of the pool that is not a cgroup.
const Machine = "the machine"

// Margin is what large allocations must leave free, for small ones and for other processes that grow at the same time. It
// is a twentieth of the pool, and at least 256 MiB unless that is over a quarter.
func (p Pool) Margin() int64 { return max(p.Total/20, min(256<<20, p.Total/4)) }

// cgroupFiles names the files of one version of cgroups.
type cgroupFiles struct {
	limit, usage string
	cache        [2]string // The entries of memory.stat for the page cache, which the kernel frees before it kills.
}

var (
	cgroupV1 = cgroupFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", [2]string{"total_inactive_file", "total_active_file"}}
	cgroupV2 = cgroupFiles{"memory.max", "memory.current", [2]string{"inactive_file", "active_file"}}
)

// Pools returns the pools that the process draws on, as far as they can be read under root.
func Pools(root fs.FS) (pools []Pool) {
	info := readText(root, "proc/meminfo")
	total, _ := numberAfter(info, "MemTotal:")
	if free, found := numberAfter(info, "MemAvailable:"); found {
		pools = append(pools, Pool{Machine, free << 10, total << 10})
	}
	mounts := readText(root, "proc/self/mountinfo")
	for line := range strings.Lines(readText(root, "proc/self/cgroup")) {
		switch words := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(words) < 3:
		case words[1] == "":
			pools = append(pools, cgroupV2.pools(root, cgroupDirectories(mounts, "cgroup2", words[2]))...)
		case slices.Contains(strings.Split(words[1], ","), "memory"):
			pools = append(pools, cgroupV1.pools(root, cgroupDirectories(mounts, "cgroup", words[2]))...)
		}
	}
	return pools
}

// cgroupDirectories returns the directories of a cgroup and of those above it, whose limits apply too.
func cgroupDirectories(mounts, fileSystem, group string) (directories []string) {
	for line := range strings.Lines(mounts) {
		left, right, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(left), strings.Fields(right)
		if len(mount) < 5 || len(source) < 3 || source[0] != fileSystem {
			continue
		}
		if fileSystem == "cgroup" && !slices.Contains(strings.Split(source[2], ","), "memory") {
			continue
		}
		// A container often has only its own cgroup mounted.
		mounted, mountPoint := mount[3], mount[4]
		for below := path.Clean("/" + strings.TrimPrefix(group, mounted)); ; below = path.Dir(below) {
			directories = append(directories, path.Join(mountPoint, below))
			if below == "/" {
				break
			}
		}
	}
	return directories
}

func (f cgroupFiles) pools(root fs.FS, directories []string) (pools []Pool) {
	const unlimited = 1 << 60 // Version 1 has a huge number where version 2 has "max".
	for _, directory := range directories {
		read := func(name string) string { return strings.TrimSpace(readText(root, path.Join(".", directory, name))) }
		limit, err := strconv.ParseInt(read(f.limit), 10, 64)
		if err != nil || limit >= unlimited {
			continue
		}
		used, _ := strconv.ParseInt(read(f.usage), 10, 64)
		stat := read("memory.stat")
		for _, name := range f.cache {
			cached, _ := numberAfter(stat, name)
			used -= cached
		}
		pools = append(pools, Pool{"the cgroup " + directory, max(limit-used, 0), limit})
	}
	return pools
}

// readText returns nothing for a file that cannot be read.
func readText(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return string(text)
}

// numberAfter finds the line that begins with a name, and returns the number that follows.
func numberAfter(text, name string) (number int64, found bool) {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == name {
			number, err := strconv.ParseInt(words[1], 10, 64)
			return number, err == nil
		}
	}
	return 0, false
}
