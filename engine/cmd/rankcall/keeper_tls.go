package main

import (
	"os"
	"regexp"
	"slices"

	"rankcall/engine/mtls"
)

// keeperTLS returns settings that another process can load, because a lingering keeper takes them over. A key from a
// pipe is read now, and any other pipe is refused.
func keeperTLS(flags *tlsFlags) (*mtls.Config, error) {
	config, err := flags.config()
	if config == nil {
		return nil, err
	}
	for _, path := range slices.Concat([]string{config.CertFile}, config.CAFiles, config.CRLFiles) {
		if isTransient(path) {
			return nil, usageError("%s is a pipe or a descriptor; a lingering keeper could not read it, so only the key may be one", path)
		}
	}
	if isTransient(config.KeyFile) {
		key, err := readSecret(config.KeyFile)
		if err != nil {
			return nil, usageError("--tls-key: %w", err)
		}
		config.KeyFile, config.KeyPEM = "", []byte(key)
	}
	return config, nil
}

var ownDescriptor = regexp.MustCompile(`^/(dev/stdin$|dev/fd/|proc/self/)`)

// isTransient reports that a file can be read only once, or only by this process.
func isTransient(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.Mode()&os.ModeNamedPipe != 0 || ownDescriptor.MatchString(path))
}
