package audit

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/hongbao-ledger/hongbao/domain"
	"github.com/hongbao-ledger/hongbao/eventstore"
)

const (
	checkpointFormat   = "hongbao-checkpoint-1"
	maxCheckpointBytes = 64 << 10 // a checkpoint has about 8 KiB
)

// A Checkpoint is a signed record of every shard's head. Stored outside the database, it reveals any later rewrite
// or truncation of the events up to those heads.
type Checkpoint struct {
	Format    string                    `json:"format"`
	MadeAt    time.Time                 `json:"made_at"`
	Root      eventstore.Hash           `json:"root"`
	PublicKey []byte                    `json:"public_key"`
	Signature []byte                    `json:"signature"`
	Heads     [domain.Shards]SignedHead `json:"heads"`
}

// A SignedHead is the last event of a shard.
type SignedHead struct {
	Position int64           `json:"position"`
	Hash     eventstore.Hash `json:"hash"`
}

func (c *Checkpoint) String() string { return "the checkpoint of " + c.MadeAt.Format(time.RFC3339) }

// computeMerkleRoot returns the tree hash of RFC 6962. A leaf is a position as 8 big-endian bytes and its hash.
func computeMerkleRoot(heads []SignedHead) eventstore.Hash {
	if len(heads) == 1 {
		return sha256.Sum256(append(binary.BigEndian.AppendUint64([]byte{0}, uint64(heads[0].Position)), heads[0].Hash[:]...))
	}
	left, right := computeMerkleRoot(heads[:len(heads)/2]), computeMerkleRoot(heads[len(heads)/2:])
	return sha256.Sum256(append(append([]byte{1}, left[:]...), right[:]...))
}

func (c *Checkpoint) buildSignedMessage() []byte {
	return fmt.Appendf(nil, "%s\n%s\n%s\n", c.Format, c.MadeAt.UTC().Format(time.RFC3339Nano), c.Root)
}

// SignCheckpoint signs the current heads of the event log.
func SignCheckpoint(ctx context.Context, store *eventstore.Store, key ed25519.PrivateKey) (*Checkpoint, error) {
	heads, err := store.ReadConfirmedHeads(ctx)
	if err != nil {
		return nil, err
	}
	c := &Checkpoint{Format: checkpointFormat, MadeAt: time.Now().UTC().Truncate(time.Microsecond), PublicKey: key.Public().(ed25519.PublicKey)}
	for shard := range c.Heads {
		c.Heads[shard] = SignedHead{heads[shard].Position, heads[shard].Hash}
	}
	c.Root = computeMerkleRoot(c.Heads[:])
	c.Signature = ed25519.Sign(key, c.buildSignedMessage())
	return c, nil
}

// Text returns the checkpoint in its file format.
func (c *Checkpoint) Text() []byte {
	text, _ := json.Marshal(c, jsontext.WithIndent("  ")) // every field encodes
	return append(text, '\n')
}

// Save writes the checkpoint into dir under a name that sorts by time, and returns its path.
func (c *Checkpoint) Save(dir string) (string, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	// The rename ensures that a crash leaves no partial file under a name that ReadCheckpoints matches.
	path := filepath.Join(dir, "checkpoint-"+c.MadeAt.Format("20060102T150405.000000Z")+".json")
	if err := createFile(path+".part", c.Text(), 0o644); err != nil {
		return "", err
	}
	return path, os.Rename(path+".part", path)
}

// ReadCheckpoints reads one checkpoint file, or all that Save wrote into a directory, and verifies each signature.
// Unless trusted is nil, each must be signed by that key.
func ReadCheckpoints(path string, trusted ed25519.PublicKey) (checkpoints []*Checkpoint, err error) {
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths = nil
		for _, entry := range entries {
			if isCheckpoint, _ := filepath.Match("checkpoint-*.json", entry.Name()); isCheckpoint {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
		if paths == nil {
			return nil, fmt.Errorf("the directory %s contains no checkpoint-*.json", path)
		}
	}
	for _, path := range paths {
		text, err := readSmallFile(path)
		if err != nil {
			return nil, err
		}
		c := new(Checkpoint)
		if err := c.parse(text, trusted); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		checkpoints = append(checkpoints, c)
	}
	return checkpoints, nil
}

func (c *Checkpoint) parse(text []byte, trusted ed25519.PublicKey) error {
	switch err := json.Unmarshal(text, c, json.RejectUnknownMembers(true)); {
	case err != nil:
		return fmt.Errorf("not a checkpoint: %w", err)
	case c.Format != checkpointFormat:
		return fmt.Errorf("not a checkpoint of the format %s", checkpointFormat)
	case computeMerkleRoot(c.Heads[:]) != c.Root:
		return errors.New("the heads do not have the signed root: the checkpoint was edited")
	case len(c.PublicKey) != ed25519.PublicKeySize || !ed25519.Verify(c.PublicKey, c.buildSignedMessage(), c.Signature):
		return errors.New("the signature is not valid: the checkpoint was edited")
	case trusted != nil && !trusted.Equal(ed25519.PublicKey(c.PublicKey)):
		return errors.New("the checkpoint was signed by another key")
	}
	return nil
}

// readSmallFile reads at most maxCheckpointBytes. It honours a byte-order mark, which Windows editors add.
func readSmallFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxCheckpointBytes+1))
	if len(text) > maxCheckpointBytes {
		return nil, fmt.Errorf("%s is larger than any checkpoint or key", path)
	}
	return text, err
}

// createFile writes a file that must not exist yet.
func createFile(path string, text []byte, mode os.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Sync(), file.Close())
}
