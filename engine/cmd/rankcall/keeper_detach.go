package main

// This file puts a keeper in the background. Go cannot fork, so the command runs itself again with the same flags. The
// new process starts with the caller's descriptors and working directory, which its flags may refer to, and gives them
// all up before it reports that it is ready.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"rankcall/engine/action"
	"rankcall/engine/internal/errs"
	"rankcall/engine/snapshot"
)

const detachedFlag = "detached"

// startReport is what the new process writes to its standard output, as JSON.
type startReport struct {
	Start   keeperStart
	Error   string
	IsUsage bool
}

func (r startReport) err() error {
	switch {
	case r.IsUsage:
		return usageError("%s", r.Error)
	case r.Error != "":
		return errors.New(r.Error)
	}
	return nil
}

// startDetachedKeeper returns once the job has a keeper that is ready.
func startDetachedKeeper(ctx context.Context, args []string, std streams) (keeperStart, error) {
	program, err := os.Executable()
	if err != nil {
		return keeperStart{}, err
	}
	child := exec.Command(program, append([]string{"keeper", "--" + detachedFlag}, args...)...)
	child.Stdin, child.Stderr = std.in, std.err
	child.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	output, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return keeperStart{}, err
	}

	cancelKill := context.AfterFunc(ctx, func() { _ = child.Process.Kill() })
	var report startReport
	unreadable := json.NewDecoder(output).Decode(&report)
	if cancelKill() && unreadable == nil && report.err() == nil && !report.Start.AlreadyRunning {
		return report.Start, nil
	}
	_ = child.Wait()
	switch {
	case ctx.Err() != nil:
		return keeperStart{}, context.Cause(ctx)
	case unreadable != nil:
		return keeperStart{}, fmt.Errorf("the keeper's process ended before it was ready: %v", child.ProcessState)
	}
	return report.Start, report.err()
}

// runDetachedKeeper is the new process. It leaves an error at the start for its parent to print.
func runDetachedKeeper(ctx context.Context, options *keeperOptions) error {
	duplicate, err := unix.FcntlInt(os.Stdout.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	keeper, started, err := startAndDetach(ctx, options)
	report := startReport{Start: started}
	if err != nil {
		report.Error, report.IsUsage = errs.Reason(err), errors.Is(err, action.ErrArgument)
	}
	parent := os.NewFile(uintptr(duplicate), "parent")
	_ = json.NewEncoder(parent).Encode(report) // The keeper is of use even if the parent has been killed.
	_ = parent.Close()
	if keeper == nil {
		return nil
	}
	defer keeper.Close()
	return awaitKeeper(ctx, keeper)
}

func startAndDetach(ctx context.Context, options *keeperOptions) (*snapshot.Keeper, keeperStart, error) {
	inherited, err := inheritedDescriptors()
	if err != nil {
		return nil, keeperStart{}, err
	}
	log, err := openDetachedLog(options.logFile)
	if err != nil {
		return nil, keeperStart{}, err
	}
	options.config.Logger = newLogger(log)
	keeper, started, err := startKeeper(ctx, options)
	if keeper == nil {
		return nil, started, err
	}
	if err := detach(inherited, log); err != nil {
		_ = keeper.Close()
		return nil, keeperStart{}, fmt.Errorf("cannot go into the background: %w", err)
	}
	return keeper, started, nil
}

// openDetachedLog refuses a pipe, a socket or a terminal, such as /dev/stderr may be: the keeper would hold it open.
func openDetachedLog(path string) (*os.File, error) {
	if path == "" || path == os.DevNull {
		return openLog(os.DevNull)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, usageError("--log: %s is not a regular file, which it must be without --foreground", path)
	}
	return openLog(path)
}

// inheritedDescriptors lists the descriptors that came from the caller, the standard streams included. Those that Go
// opens are all marked to close on exec.
func inheritedDescriptors() (inherited []int, err error) {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		descriptor, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(descriptor), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			inherited = append(inherited, descriptor)
		}
	}
	return inherited, err
}

// detach gives up the caller's descriptors and working directory, and sends standard error to the log. The descriptors
// are replaced rather than closed, so that no later file takes the number of a standard stream.
func detach(inherited []int, log *os.File) error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	for _, descriptor := range inherited {
		replacement := null
		if descriptor == unix.Stderr {
			replacement = log
		}
		if err := unix.Dup3(int(replacement.Fd()), descriptor, 0); err != nil {
			return err
		}
	}
	return os.Chdir("/")
}
