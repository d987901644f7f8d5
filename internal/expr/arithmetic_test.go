package expr

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
)

func TestProductsAndQuotientsAreExactAtEverySize(t *testing.T) {
	random, numbers := rand.New(rand.NewPCG(3, 3)), []int64{math.MinInt64, math.MaxInt64}
	for size := range 63 {
		n := random.Int64() >> size
		numbers = append(numbers, n, -n, 1<<size-1, 1<<size, 1<<size+1, -1<<size)
	}
	quotients, remainders := make([]int64, len(numbers)), make([]int64, len(numbers))
	for _, b := range numbers {
		if b > 1 {
			divideByConstant(quotients, reader[int64]{numbers, everyRow}, b, false)
			divideByConstant(remainders, reader[int64]{numbers, everyRow}, b, true)
		}
		for i, a := range numbers {
			if b > 1 && (quotients[i] != a/b || remainders[i] != a%b) {
				t.Fatalf("%d by %d gave %d and the remainder %d", a, b, quotients[i], remainders[i])
			}
			if product, ok := multiply(a, b); product != a*b || ok != new(big.Int).Mul(big.NewInt(a), big.NewInt(b)).IsInt64() {
				t.Fatalf("%d times %d gave %d, %t", a, b, product, ok)
			}
		}
	}
}
