package testnode

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// ecsFieldPattern matches the Elastic Common Schema fields in use. Anything else belongs under labels.
var ecsFieldPattern = regexp.MustCompile(`^(@timestamp|message|labels\.[a-z_]+|error\.(message|stack_trace|code|type)|trace\.id|` +
	`event\.(action|duration|outcome|reason)|service\.(name|version|node\.roles)|url\.(full|path)|file\.(path|name)|` +
	`http\.request\.method|http\.response\.status_code|(client|server)\.address|user\.id|log\.(level|logger)|ecs\.version)$`)

// checkLogFields fails the test if a JSON log line in stderr has a field that is not an ECS field. It runs for every
// process, so the tests that inject faults cover the lines that only a failure writes. Debug lines are exempt, because
// they include the fields of the Kafka library.
func checkLogFields(t testing.TB, stderr string) {
	for line := range strings.Lines(stderr) {
		var fields map[string]json.RawMessage
		if json.Unmarshal([]byte(line), &fields) != nil || string(fields["log.level"]) == `"debug"` {
			continue
		}
		for name := range fields {
			if !assert.Regexp(t, ecsFieldPattern, name, "log line %s", line) {
				return
			}
		}
	}
}
