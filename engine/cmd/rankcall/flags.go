package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"rankcall/engine/internal/errs"
)

// usageError makes the command exit with 2, as the library's own refusals of an argument do.
func usageError(format string, args ...any) error {
	return errs.Argument(format, args...)
}

type flagSet struct {
	*pflag.FlagSet
	help string
	// maxArguments is how many arguments that are no flags may come.
	maxArguments int
}

func newFlagSet(help string) flagSet {
	flags := pflag.NewFlagSet("rankcall", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	return flagSet{FlagSet: flags, help: help}
}

// parse prints the help if that is asked for, and then returns [pflag.ErrHelp].
func (f flagSet) parse(args []string, out io.Writer, required ...string) error {
	err := f.Parse(args)
	unknown, isUnknown := errors.AsType[*pflag.NotExistError](err)
	switch {
	case errors.Is(err, pflag.ErrHelp):
		fmt.Fprintf(out, "%s\nFlags:\n%s", f.help, f.FlagUsagesWrapped(110))
		return err
	case isUnknown && unknown.GetSpecifiedShortnames() != "":
		return usageError("%w; flags begin with two dashes", err)
	case err != nil:
		return usageError("%w", err)
	case f.NArg() > f.maxArguments:
		return usageError("unexpected argument %q", f.Arg(f.maxArguments))
	}
	for _, name := range required {
		if !f.Changed(name) {
			return usageError("--%s is required", name)
		}
	}
	return nil
}

// duration adds a flag whose default is in *d. The value zero is allowed only if it is the default, where it means
// "none". Elsewhere the library would silently replace zero with its own default.
func (f flagSet) duration(d *time.Duration, name, usage string) {
	f.Var(&durationFlag{d, *d == 0}, name, usage)
}

type durationFlag struct {
	value     *time.Duration
	mayBeZero bool
}

func (d *durationFlag) Type() string { return "TIME" }

func (d *durationFlag) String() string {
	if *d.value == 0 {
		return ""
	}
	return d.value.String()
}

func (d *durationFlag) Set(text string) (err error) {
	*d.value, err = time.ParseDuration(text)
	switch {
	case err != nil:
		return errors.New("give a number and a unit, such as 250ms, 30s or 5m")
	case *d.value < 0:
		return errors.New("it must not be negative")
	case *d.value == 0 && !d.mayBeZero:
		return errors.New("it must be above zero")
	}
	return nil
}
