package page

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A browser runs the page in tests/torch/test_page.py.

func TestThePolicyAllowsExactlyWhatIsServed(t *testing.T) {
	answer := httptest.NewRecorder()
	Handler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/", nil))
	document, policy := answer.Body.String(), answer.Header().Get("Content-Security-Policy")

	assert.Contains(t, policy, "default-src 'none';")
	for _, tag := range []string{"script", "style"} {
		found := regexp.MustCompile(`(?s)<`+tag+`[^>]*>(.*?)</`+tag).FindAllStringSubmatch(document, -1)
		require.Len(t, found, 1, tag)
		assert.Contains(t, policy, tag+"-src "+hashSource(found[0][1])+";")
	}
	assert.NotRegexp(t, `(?m)^import `, document)
}

func TestEveryScriptComesAfterThoseThatItImports(t *testing.T) {
	embedded, err := fs.Glob(files, "web/*.js")
	require.NoError(t, err)
	for _, name := range embedded {
		assert.Contains(t, scripts, path.Base(name))
	}
	for i, name := range scripts {
		for _, imported := range regexp.MustCompile(`from "\./(.*)";`).FindAllStringSubmatch(read(name), -1) {
			assert.Contains(t, scripts[:i], imported[1], name)
		}
	}
}
