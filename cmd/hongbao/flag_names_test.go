package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hongbao-ledger/hongbao/app/auth"
	"github.com/hongbao-ledger/hongbao/channels/bankfile"
)

func TestFlagsByField_NamesExistingFieldsAndFlags(t *testing.T) {
	root := newRootCommand()
	typesByName := map[string]reflect.Type{"Options": reflect.TypeFor[bankfile.Options](), "TokenConfig": reflect.TypeFor[auth.TokenConfig]()}
	for field, flag := range flagsByField {
		typeName, fieldName, _ := strings.Cut(field, ".")
		_, hasField := typesByName[typeName].FieldByName(fieldName)
		require.True(t, hasField, field)
		require.True(t, hasFlag(root, flag), flag)
	}
}

func TestFormatError_ReplacesFieldNamesWithFlags(t *testing.T) {
	_, err := auth.NewTokens(auth.TokenConfig{Audience: "test"})
	require.Equal(t, "end-user tokens need either --jwt-secret or --jwt-public-key", formatError(err))
	require.Equal(t, `--decimal-mark is "x"; use "." or ","`, formatError(bankfile.Options{DecimalMark: "x"}.Validate()))
}
