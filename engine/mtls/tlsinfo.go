package mtls

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// MindIO's own manual has a full-width colon in its example.
const keyPattern = `(tlsCert|tlsPk|tlsPkPwd|tlsCaPath|tlsCaFile|tlsCrlPath|tlsCrlFile|packagePath)[ \t]*[:：]`

var (
	itemStart = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?im)^[ \t]*` + keyPattern) })
	nextItem  = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)` + keyPattern + `|\n.*:|` + pemBegin)
	})
	// revocationKey also matches misspellings of tlsCrlPath and tlsCrlFile. In a value it needs the colon, which the
	// base64 of a private key never has.
	revocationKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^\W*(tls[ _-]?)?crl|(tls[_-]?|\s)crl[\w-]*["']?[ \t]*[:：]`)
	})
)

// ParseTLSInfo reads MindIO's tls_info: "key: value" items that end at a ';' or where a line starts with the next
// key. As in MindIO, paths start at the root even without a leading '/', the last of a repeated key counts, and
// other items are skipped; [Load] logs their positions. No error quotes the text, which holds secrets.
//
// Unlike MindIO, it refuses a setting for revocation lists that would have no effect, such as tlsCrlPath without
// tlsCrlFile, because revoked peers would then get in.
func ParseTLSInfo(text string) (*Config, error) {
	items, skipped, err := splitItems(text)
	if err != nil {
		return nil, err
	}
	for _, key := range []string{"tlsCert", "tlsCaPath", "tlsCaFile", "tlsCrlPath", "tlsCrlFile"} {
		// Load's errors quote paths, so none may swallow a secret.
		if nextItem().MatchString(items.get(key)) {
			return nil, fmt.Errorf("tls_info: the value of %s runs into the next item: a ';' is missing", key)
		}
	}
	for _, key := range []string{"tlsPk", "tlsPkPwd", "packagePath"} {
		if revocationKey().MatchString(key + ":" + items.get(key)) {
			return nil, fmt.Errorf("tls_info: the value of %s runs into an item about revocation lists: a ';' is missing", key)
		}
	}
	c := &Config{
		KeyPEM:       tidyPEM(items.get("tlsPk")),
		KeyPassword:  items.get("tlsPkPwd"),
		CAFiles:      items.paths("tlsCaPath", "tlsCaFile"),
		CRLFiles:     items.paths("tlsCrlPath", "tlsCrlFile"),
		skippedItems: skipped,
	}
	switch {
	case items.get("tlsCert") == "":
		return nil, missingKey("tlsCert", "the path of the own certificate")
	case !strings.Contains(items.get("tlsPk"), pemBegin):
		return nil, missingKey("tlsPk", "the PEM text of the private key, not its path")
	case len(c.CAFiles) == 0:
		return nil, missingKey("tlsCaFile", "the names of the CA files in tlsCaPath")
	case len(c.CRLFiles) == 0 && items.get("tlsCrlPath")+items.get("tlsCrlFile") != "":
		return nil, missingKey("tlsCrlFile", "the names of the revocation lists in tlsCrlPath, or else neither key")
	}
	c.CertFile = filepath.Join("/", items.get("tlsCert"))
	return c, nil
}

func missingKey(key, meaning string) error {
	return fmt.Errorf("tls_info needs %s: %s", key, meaning)
}

// infoItems has its keys in lower case.
type infoItems map[string]string

// splitItems also returns the positions, from 1, of the items that have no known key.
func splitItems(text string) (items infoItems, skipped []int, err error) {
	items = infoItems{}
	text = itemStart().ReplaceAllString(strings.TrimPrefix(text, "\ufeff"), ";$0")
	position := 0
	for item := range strings.SplitSeq(text, ";") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		position++
		match := itemStart().FindStringSubmatch(item)
		if match == nil {
			if !strings.HasPrefix(item, "#") && revocationKey().MatchString(item) {
				return nil, nil, fmt.Errorf(`tls_info: item %d is about revocation lists, `+
					`but does not start with "tlsCrlPath:" or "tlsCrlFile:"`, position)
			}
			skipped = append(skipped, position)
			continue
		}
		key, value := strings.ToLower(match[1]), strings.TrimSpace(item[len(match[0]):])
		if key == "tlscrlfile" && items[key] != "" && items[key] != value {
			return nil, nil, errors.New("tls_info has tlsCrlFile twice: name all revocation lists in one, with commas")
		}
		items[key] = value
	}
	return items, skipped, nil
}

func (items infoItems) get(key string) string { return items[strings.ToLower(key)] }

func (items infoItems) paths(directoryKey, namesKey string) (paths []string) {
	for name := range strings.SplitSeq(items.get(namesKey), ",") {
		name = strings.TrimSpace(name)
		if name != "" {
			paths = append(paths, filepath.Join("/", items.get(directoryKey), name))
		}
	}
	return paths
}

// tidyPEM undoes what pasting into a script does to a key: indentation, and line ends left as escapes.
func tidyPEM(text string) (tidy []byte) {
	for line := range strings.Lines(strings.NewReplacer(`\r`, "", `\n`, "\n").Replace(text)) {
		tidy = append(append(tidy, strings.TrimSpace(line)...), '\n')
	}
	return tidy
}
