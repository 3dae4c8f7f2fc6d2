package snapshot

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"rankcall/engine/internal/endpoint"
	"rankcall/engine/internal/errs"
	"rankcall/engine/mtls"
)

// DefaultLinger is how long a keeper waits for ranks before it ends.
const DefaultLinger = 10 * time.Minute

// KeeperConfig sets up a keeper. A job on one machine needs only Job.
type KeeperConfig struct {
	// Job names the job. Ranks find their keeper by it, and a restart gets the state that was kept under it.
	Job string
	// Machine tells apart several keepers of one job on one host, as in a test. Their ranks give the same name.
	Machine string
	// Listen is the HOST:PORT that other keepers connect to. Port 0 takes a free port.
	Listen string
	// Advertise is this keeper's entry in [RankConfig.Keepers], if that is not Listen.
	Advertise string
	// ControlPort is where the controller listens, on Listen's host, should this keeper run it. Zero takes a free port.
	ControlPort int
	TLS         *mtls.Config
	// Insecure allows an address other than loopback without TLS.
	Insecure bool
	// Linger is how long the keeper lives without ranks or readers. Zero means [DefaultLinger], and a negative time is for ever.
	Linger time.Duration
	// MemoryLimit, unless zero, is the most bytes of shared memory. What the machine and the cgroup have left always applies.
	MemoryLimit int64
	Logger      *zap.Logger
}

// settings is what a lingering keeper takes over from one that is started in its place.
type settings struct {
	Network     networkSettings `json:"network"`
	Linger      time.Duration   `json:"linger"`
	MemoryLimit int64           `json:"memory_limit"`
}

type networkSettings struct {
	Listen      string       `json:"listen"`
	Advertise   string       `json:"advertise"`
	ControlPort int          `json:"control_port"`
	TLS         *mtls.Config `json:"tls"`
	Insecure    bool         `json:"insecure"`
}

// settings checks the config, and fills in the defaults.
func (c KeeperConfig) settings() (settings, error) {
	network := networkSettings{strings.TrimSpace(c.Listen), strings.TrimSpace(c.Advertise), c.ControlPort, withAbsolutePaths(c.TLS), c.Insecure}
	switch {
	case c.MemoryLimit < 0:
		return settings{}, errs.Argument("the memory limit is negative: %d", c.MemoryLimit)
	case c.ControlPort < 0 || c.ControlPort > 65535:
		return settings{}, errs.Argument("the control port is %d, and ports are from 0 to 65535", c.ControlPort)
	case network.Listen == "" && (network.Advertise != "" || c.ControlPort != 0):
		return settings{}, errs.Argument("an advertised address or a control port needs an address to listen on")
	case strings.HasSuffix(network.Advertise, ":0"):
		return settings{}, errs.Argument("no keeper can connect to port 0, which is advertised")
	case c.ControlPort != 0 && strings.HasSuffix(network.Listen, fmt.Sprint(":", c.ControlPort)):
		return settings{}, errs.Argument("the control port is the one to listen on, and must be another")
	}
	for _, address := range []string{network.Listen, network.Advertise} {
		if address != "" {
			if err := endpoint.Check(address, c.TLS != nil || c.Insecure); err != nil {
				return settings{}, err
			}
		}
	}
	return settings{network, cmp.Or(c.Linger, DefaultLinger), c.MemoryLimit}, nil
}

// withAbsolutePaths returns a copy that also holds in a keeper with another working directory.
func withAbsolutePaths(config *mtls.Config) *mtls.Config {
	if config == nil {
		return nil
	}
	absolute := func(path string) string {
		if full, err := filepath.Abs(path); err == nil && path != "" {
			return full
		}
		return path
	}
	c := &mtls.Config{CertFile: absolute(config.CertFile), KeyFile: absolute(config.KeyFile), KeyPEM: slices.Clone(config.KeyPEM), KeyPassword: config.KeyPassword}
	for _, path := range config.CAFiles {
		c.CAFiles = append(c.CAFiles, absolute(path))
	}
	for _, path := range config.CRLFiles {
		c.CRLFiles = append(c.CRLFiles, absolute(path))
	}
	return c
}
