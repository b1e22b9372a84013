package domain

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// isAccepted reports whether a packet with the digest of storedForm accepts typed.
func isAccepted(storedForm, typed string) bool {
	var secret Secret
	packet := NewPacket(PacketState{Sent: PacketSent{Passphrase: secret.Digest(storedForm)}}, secret)
	return packet.matchesPassphrase(typed)
}

func TestPassphrase_LookAlikesMatch(t *testing.T) {
	for _, pair := range [][2]string{
		{"❤\ufe0f", "❤"}, {"❤\ufe0e", "❤\ufe0f"}, {"1\ufe0f\u20e3", "1\u20e3"}, {"葛\U000e0100", "葛"},
		{"新\u200b年", "新年"}, {"\ufeffhi\u200e", "hi"}, {"soft\u00adhyphen", "softhyphen"}, {"a\u3164", "a"}, {"e\u034f\u0301", "é"},
		{"open  sesame", "open sesame"}, {"open\u3000\tsesame", "open\u00a0sesame"}, {"a \u200b b", "a b"},
		{"it’s", "it's"}, {"“hi”", `"hi"`}, {"a–b", "a－b"}, {"甲･乙", "甲·乙"}, {"hi〜", "ＨＩ～"},
	} {
		require.True(t, isAccepted(NormalizePassphrase(pair[0]), pair[1]), "%+q", pair)
		require.True(t, isAccepted(NormalizePassphrase(pair[1]), pair[0]), "%+q", pair)
	}
	for _, pair := range [][2]string{{"ab", "a b"}, {"é", "e"}, {"👍🏽", "👍"}, {"❤", "♥"}, {"a", "\u200b"}, {"一", "-"}} {
		require.False(t, isAccepted(NormalizePassphrase(pair[0]), pair[1]), "%+q", pair)
	}
}

func TestPassphrase_ReleasedDigestsAcceptLookAlikes(t *testing.T) {
	for _, pair := range [][2]string{
		{"❤\ufe0f", "❤"}, {"❤", "❤\ufe0f"}, {"🧧❤\ufe0f🧧☀\ufe0f", "🧧❤🧧☀"}, {"1\ufe0f\u20e3", "1\u20e3"}, {"‼\ufe0f", "‼"},
		{"❤\ufe0f\u200d🔥", "❤\u200d🔥"}, {"it’s", "IT'S"}, {"it's", "it’s"}, {"a b", "a  b"}, {"\u200b", "\u200b"},
	} {
		require.True(t, isAccepted(foldPassphrase(pair[0]), pair[1]), "%+q", pair)
	}
}

func TestPassphrase_AcceptsItselfAndIgnoresInvisibleCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringN(1, 16, -1).Draw(t, "text")
		if foldPassphrase(text) != "" {
			require.True(t, isAccepted(foldPassphrase(text), text))
		}
		invisible := rapid.SampledFrom([]string{"\ufe0f", "\u200b", "\u200d", "\u2060", "\u034f"}).Draw(t, "invisible")
		require.Equal(t, NormalizePassphrase(text), NormalizePassphrase(strings.Join(strings.Split(text, ""), invisible)))
	})
}
