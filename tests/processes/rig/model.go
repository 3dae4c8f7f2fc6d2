package rig

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"

	"rankcall/engine/snapshot"
)

// model is the state of one rank. Each step's bytes follow from all the bytes of the step before, so one wrong byte at
// a restart changes the end result.
type model struct {
	rank   int32
	step   int64
	pieces []snapshot.Piece
	data   [][]byte
}

// The pieces of a model, by their place.
const (
	shardPiece  = iota // The rank's own, and nearly all of the bytes.
	sharedPiece        // The same on every rank.
	cursorPiece        // The rank's own, of another size in each step, and at times empty.
)

var pieceNames = []string{shardPiece: "shard", sharedPiece: "shared", cursorPiece: "cursor"}

func newModel(rank int32, shardSize int) *model {
	return modelOf(rank, 0, [][]byte{shardPiece: make([]byte, shardSize), sharedPiece: make([]byte, 10_007), cursorPiece: nil})
}

func modelOf(rank int32, step int64, data [][]byte) *model {
	m := &model{rank: rank, step: step, data: data}
	for i, name := range pieceNames {
		m.pieces = append(m.pieces, snapshot.Piece{Name: name, Size: int64(len(data[i])), Everyone: i == sharedPiece})
	}
	return m
}

func (m *model) advance() {
	own := rand.NewChaCha8(sha256.Sum256([]byte(m.digest())))
	shared := rand.NewChaCha8(sha256.Sum256(m.data[sharedPiece]))
	m.data[cursorPiece] = make([]byte, (m.step+1)%5*33)
	_, _ = shared.Read(m.data[sharedPiece])
	_, _ = own.Read(m.data[cursorPiece])

	// The shard repeats a random block, which is quick to make. The block's length is a prime, so that bytes which land
	// at a wrong offset differ from the right ones.
	shard := m.data[shardPiece]
	filled, _ := own.Read(shard[:min(len(shard), 4099)])
	for filled < len(shard) {
		filled += copy(shard[filled:], shard[:filled])
	}
	*m = *modelOf(m.rank, m.step+1, m.data)
}

func (m *model) digest() string {
	hash := sha256.New()
	for _, piece := range m.data {
		_, _ = hash.Write(piece)
	}
	return fmt.Sprintf("rank %d at step %d: %x", m.rank, m.step, hash.Sum(nil))
}

// uninterrupted returns the digest of a rank that has trained to a step with no snapshots.
func uninterrupted(rank, shardSize, step int) string {
	m := newModel(int32(rank), shardSize)
	for range step {
		m.advance()
	}
	return m.digest()
}
