package mtls_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"rankcall/engine/mtls"
)

const (
	someKey  = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----"
	someInfo = `
tlsCert: /etc/ssl/certs/cert.pem;
tlsCrlPath: /etc/ssl/crl/;
tlsCaPath: /etc/ssl/ca/;
tlsCaFile: one.pem, two.pem;
tlsCrlFile: crl.pem;
tlsPk: ` + someKey + `;
tlsPkPwd: hunter2: $1 too;
packagePath: /opt/ssl
`
)

func TestParseTLSInfoAsTyped(t *testing.T) {
	want := &mtls.Config{
		CertFile: "/etc/ssl/certs/cert.pem", KeyPEM: []byte(someKey + "\n"), KeyPassword: "hunter2: $1 too",
		CAFiles: []string{"/etc/ssl/ca/one.pem", "/etc/ssl/ca/two.pem"}, CRLFiles: []string{"/etc/ssl/crl/crl.pem"},
	}
	for name, text := range map[string]string{
		"plain":             someInfo,
		"CRLF and BOM":      "\ufeff" + strings.ReplaceAll(someInfo[1:], "\n", "\r\n"),
		"indented":          strings.ReplaceAll(someInfo, "\n", "\n \t"),
		"one line":          strings.ReplaceAll(strings.ReplaceAll(someInfo[1:], ";\n", ";"), "\n", `\n`),
		"no semicolons":     strings.ReplaceAll(someInfo, ";", ""),
		"spare separators":  strings.ReplaceAll(someInfo, "two.pem", "two.pem,") + "; ;",
		"relative paths":    strings.ReplaceAll(someInfo, " /etc", "etc"),
		"full-width colon":  strings.ReplaceAll(someInfo, "packagePath:", "packagePath："),
		"other case":        strings.ReplaceAll(someInfo, "tlsCaFile:", "tlsCAFile :"),
		"repeated key":      "tlsCert: /old.pem;" + someInfo,
		"no package at all": strings.ReplaceAll(someInfo, "packagePath: /opt/ssl", ""),
	} {
		got, err := mtls.ParseTLSInfo(text)
		require.NoError(t, err, name)
		assert.Equal(t, want, got, name)
	}
}

func TestParseTLSInfoErrorsKeepSecrets(t *testing.T) {
	for want, text := range map[string]string{
		"needs tlsCert":   strings.ReplaceAll(someInfo, "tlsCert:", "tlsCrt:"),
		"needs tlsCaFile": strings.ReplaceAll(someInfo, "one.pem, two.pem", ","),
		"not its path":    strings.ReplaceAll(someInfo, someKey, "/hunter2.pem"),
		"tlsCrlFile runs": strings.ReplaceAll(someInfo, "crl.pem;\n", "crl.pem "),
		"tlsCaPath runs":  strings.ReplaceAll(someInfo, "ca/;", "ca/\npassword: hunter2;"),
		"tlsCert runs":    strings.ReplaceAll(someInfo, "cert.pem;", "cert.pem tlsPkPwd: hunter2;"),
	} {
		_, err := mtls.ParseTLSInfo(text)
		require.ErrorContains(t, err, want)
		assert.NotRegexp(t, "hunter2|c2VjcmV0", err.Error())
	}
}

const infoWithoutLists = "tlsCert: /cert.pem; tlsCaFile: ca.pem; tlsPk: " + someKey

func TestRevocationSettingsThatWouldDoNothingAreRefused(t *testing.T) {
	for rest, want := range map[string]string{
		"; tlsCrlPath: /crl":                                       "needs tlsCrlFile",
		"; tlsCrlPath: /crl/crl.pem; tlsCrlFile: ;":                "needs tlsCrlFile",
		"; tlsCrlFile: ,":                                          "needs tlsCrlFile",
		"; tlsCrlFiles: /crl.pem":                                  "item 4 is about revocation",
		"; tlsCrlFile = /crl.pem":                                  "item 4 is about revocation",
		"; tls_crl_file: /crl.pem":                                 "item 4 is about revocation",
		`; "crl": "/crl.pem"`:                                      "item 4 is about revocation",
		"; other: hunter2 tlsCrlFile: /crl.pem":                    "item 4 is about revocation",
		" tlsCrlFile: /crl.pem":                                    "tlsPk runs into",
		"\ntlsCrl: /crl.pem":                                       "tlsPk runs into",
		"; tlsPkPwd: hunter2 tlsCrlFile: /crl.pem":                 "tlsPkPwd runs into",
		"; packagePath: /opt, tlsCrlPath: /crl, tlsCrlFile: a.pem": "packagePath runs into",
		"; tlsCrlFile: /one.pem; tlsCrlFile: /two.pem":             "tlsCrlFile twice",
		"; tlsCrlFile: /one.pem; tlsCrlPath: ; tlsCrlFile: ;":      "tlsCrlFile twice",
	} {
		_, err := mtls.ParseTLSInfo(infoWithoutLists + rest)
		require.ErrorContains(t, err, want, rest)
		assert.NotRegexp(t, "hunter2|c2VjcmV0", err.Error())
	}
}

func TestRevocationListsStayOptional(t *testing.T) {
	for _, rest := range []string{
		"", "; tlsCrlPath: ; tlsCrlFile: ;", ";\n# tlsCrlPath: /crl;\n# tlsCrlFile: crl.pem;",
		"; tlsPkPwd: crl", "; packagePath: /opt/crl", "\nCrlA/tlsCrl==",
	} {
		config, err := mtls.ParseTLSInfo(infoWithoutLists + rest)
		require.NoError(t, err, rest)
		assert.Empty(t, config.CRLFiles, rest)
	}
}

func TestTLSInfoLoads(t *testing.T) {
	dir, err := filepath.Abs(fromOpenSSL)
	require.NoError(t, err)
	for _, key := range []string{"good-pkcs8.key", "good-legacy.key"} {
		config, err := mtls.ParseTLSInfo("tlsCert: " + dir + "/good.pem; tlsVersion: 1.3; tlsCaPath: " + dir +
			"; tlsCaFile: ca.pem; tlsPkPwd: secret; tlsPk: " + read(t, fromOpenSSL+key))
		require.NoError(t, err)
		source, warnings := loadWatched(t, *config)
		connect(t, source.Server(), source.Client())
		require.Equal(t, 1, warnings.Len())
		assert.Equal(t, map[string]any{"positions": []any{2}}, warnings.All()[0].ContextMap())
	}
}

func FuzzParseTLSInfo(f *testing.F) {
	f.Add(someInfo)
	f.Add("x\rtlsPk：;:")
	f.Fuzz(func(t *testing.T, text string) {
		if config, err := mtls.ParseTLSInfo(text); err == nil {
			assert.True(t, filepath.IsAbs(config.CertFile))
			assert.NotContains(t, config.CertFile, "-----BEGIN")
			assert.NotEmpty(t, config.CAFiles)
		}
	})
}
