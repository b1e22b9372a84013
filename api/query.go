package api

import (
	"maps"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/hongbao-ledger/hongbao/domain"
)

// getQueryNames returns the query parameters that openapi.yaml declares, by operation name.
var getQueryNames = sync.OnceValue(func() map[string][]string {
	type parameter struct {
		Name, In string
		Ref      string `yaml:"$ref"`
	}
	type operation struct{ Parameters []parameter }
	var spec struct {
		Paths      map[string]struct{ Get operation } // no other method takes a query
		Components struct{ Parameters map[string]parameter }
	}
	_ = yaml.Unmarshal(OpenAPI, &spec) // a test validates the file
	names := map[string][]string{}
	for template, item := range spec.Paths {
		for _, p := range item.Get.Parameters {
			if p.Ref != "" {
				p = spec.Components.Parameters[path.Base(p.Ref)]
			}
			if p.In == "query" {
				names["GET "+template] = append(names["GET "+template], p.Name)
			}
		}
	}
	return names
})

// parseQuery rejects unknown and repeated parameters, because an ignored filter would silently change the result.
func (x *exchange) parseQuery(operationName string) error {
	text := x.gin.Request.URL.RawQuery
	if text == "" {
		return nil
	}
	query, err := url.ParseQuery(text)
	if err != nil {
		return domain.ErrInvalid.WithDetailf("the query must be percent-encoded name=value pairs, joined by &")
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch knownNames := getQueryNames()[operationName]; {
		case len(knownNames) == 0:
			return domain.ErrInvalid.WithDetailf("this route takes no query")
		case !slices.Contains(knownNames, name):
			return domain.ErrInvalid.WithDetailf("%.100q is not a known parameter; this route takes %s", name, strings.Join(knownNames, ", "))
		case len(query[name]) > 1:
			return domain.ErrInvalid.WithDetailf("%s is given more than once", name)
		}
	}
	x.query = query
	return nil
}

// findQueryValue returns a query parameter, or nil if it is absent. An empty value is not absent.
func (x *exchange) findQueryValue(name string) *string {
	if values := x.query[name]; len(values) > 0 {
		return &values[0]
	}
	return nil
}

func (x *exchange) getQueryValue(name, defaultValue string) string {
	if value := x.findQueryValue(name); value != nil {
		return *value
	}
	return defaultValue
}

// parseNumber returns a positive query parameter, or 0 if it is absent. It returns -1 for any other
// value, which the use case rejects with the valid range.
func (x *exchange) parseNumber(name string) int {
	if !x.query.Has(name) {
		return 0
	}
	value, err := strconv.Atoi(x.query.Get(name))
	if err != nil || value < 1 {
		return -1
	}
	return value
}
