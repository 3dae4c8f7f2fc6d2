package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"rankcall/tests/processes/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func runCommand(ctx context.Context, line string) (code int, stdout, stderr string) {
	var out, err strings.Builder
	code = run(ctx, strings.Fields(line), streams{strings.NewReader(""), &out, &err})
	return code, out.String(), err.String()
}

func TestHelpGoesToStandardOutput(t *testing.T) {
	for line, want := range map[string]string{
		"help": "rankcall status --connect", "--help": "rankcall status --connect", "version": "rankcall devel\n",
		"help controller": "--heartbeat-timeout TIME", "worker --help": "--stall-ranks RANKS", "status -h": "--json",
	} {
		code, stdout, stderr := runCommand(t.Context(), line)
		assert.Zero(t, code, line)
		assert.Contains(t, stdout, want, line)
		assert.Empty(t, stderr, line)
	}
}

func TestUsageErrorsExitWith2(t *testing.T) {
	const controller, worker = "controller --listen 127.0.0.1:0 --world 2 ", "worker --connect 127.0.0.1:0 --ranks 0-3 "
	for line, want := range map[string]string{
		"":                     "Usage:",
		"launch":               `unknown command "launch"`,
		"help launch":          `unknown command "launch"`,
		"controller --world 2": "--listen is required",
		"controller -world 2":  "flags begin with two dashes",
		"status":               "give either a job's checkpoint directory or --connect",

		controller + "--wrold 2":                    "unknown flag: --wrold",
		controller + "extra":                        `unexpected argument "extra"`,
		controller + "--world=0":                    "not 0",
		controller + "--listen=29600":               "is not an address",
		controller + "--listen=0.0.0.0:0":           "allow it with --insecure",
		controller + "--timeout 30":                 "a number and a unit",
		controller + "--grace 0":                    "above zero",
		controller + "--join-timeout=-1s":           "negative",
		controller + "--policy eager":               "--policy: ",
		controller + "--tls-cert=":                  "TLS needs all of",
		controller + "--tls-info-file=":             "--tls-info-file: ",
		controller + "--tls-info-file a --tls-ca b": "takes the place of",

		worker + "--ranks 3-1":           "--ranks: the range 3-1 is reversed",
		worker + "--slow-ranks 1":        "needs --delay",
		worker + "--stall-ranks 1":       "needs --step-interval",
		worker + "--fail-ranks 4":        "--fail-ranks: rank 4 is not among --ranks",
		worker + "--fail-status 0":       "at least 1",
		worker + "--mindio-world 3":      "rank 3 is outside",
		worker + "--names mindio.wibble": "--names: unknown op",

		"status --connect https://127.0.0.1:0": "is not an address",
	} {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
		code, stdout, stderr := runCommand(ctx, line)
		cancel()
		assert.Equal(t, 2, code, line)
		assert.Contains(t, stderr, want, line)
		assert.NotContains(t, stderr, "bad argument", line)
		assert.Empty(t, stdout, line)
	}
}
