package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// memory compares all that the keepers hold with two generations and their parity.
func (j *job) memory(name string) result {
	var shared, other, needed float64
	for machine, keeper := range j.keepers {
		field := func(file, key string) float64 { return procBytes(keeper.Process.Pid, file, key) }
		shared += max(float64(j.status(machine).MemoryBytes), field("status", "RssShmem"))
		// The heap and stacks, the keeper's share of the program's code, and the page tables.
		other += field("smaps_rollup", "Pss_Anon") + field("smaps_rollup", "Pss_File") + field("status", "VmPTE")
		size := len(j.states[machine])
		needed += float64(2 * (size + size/(machines-1)))
	}
	const perKeeper = machines << 20
	fmt.Printf("%s: a keeper has %.1f MiB of shared memory and %.1f MiB besides\n", name, shared/perKeeper, other/perKeeper)
	return result{name, "two generations with parity", "bytes", shared + other, needed, roundRatio((shared + other) / needed)}
}

// procBytes reads a line such as "VmPTE: 12 kB" from a file of a process in /proc.
func procBytes(pid int, file, key string) float64 {
	text := must(os.ReadFile(fmt.Sprint("/proc/", pid, "/", file)))
	match := regexp.MustCompile(`(?m)^` + key + `:\s+(\d+) kB`).FindSubmatch(text)
	if match == nil {
		panic(fmt.Sprintf("this kernel has no %s in /proc/PID/%s", key, file))
	}
	return 1024 * must(strconv.ParseFloat(string(match[1]), 64))
}
