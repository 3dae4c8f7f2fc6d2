package ps

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// cp -r p/* q/ leaves out the names that begin with a dot.
func TestACopyWithoutHiddenFilesIsAWholeSave(t *testing.T) {
	j := pair(t, everyKind(t))
	j.save("used")
	j.train(1)
	j.save("p")
	j.train(2)
	files := filesIn(t, j.dirs[0]+"/p")
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasPrefix(name, ".") })
	for _, path := range []string{"new", "used"} {
		writeFiles(t, j.dirs[0]+"/"+path, files)
		restarted := serve(t, j.tables, j.dirs...)
		require.NoError(t, restarted.load(path))
		restarted.train(2)
		assert.Equal(t, j.content(), restarted.content(), path)
	}
}
