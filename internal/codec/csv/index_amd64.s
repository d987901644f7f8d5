//go:build !purego

#include "textflag.h"

// MASK sets a bit of out for each of the 64 bytes in Y0 and Y1 that equals the byte in pattern.
#define MASK(pattern, out) \
	VPCMPEQB  Y0, pattern, Y2 \
	VPCMPEQB  Y1, pattern, Y3 \
	VPMOVMSKB Y2, out \
	VPMOVMSKB Y3, AX \
	SHLQ      $32, AX \
	ORQ       AX, out

#define SPLAT(value, x, y) \
	MOVL         value, AX \
	VMOVD        AX, x \
	VPBROADCASTB x, y

// EMIT moves the lowest bit of BX to ends, as a position.
#define EMIT(offset) \
	TZCNTQ BX, AX \
	BLSRQ  BX, BX \
	ADDL   DI, AX \
	MOVL   AX, offset(R8)(CX*4)

// SI data          DI position
// R8 ends          R9 its length
// R10 records      R11 its length
// R12 all ones if the last stride ended inside quotes
// R13 1 if a quote may open at the start of this stride
// R14 1 if the last stride ended with a closing quote
//
// func indexAVX2(data []byte, start int, delimiter byte, ends, records []int32) (reached, endCount, recordCount int)
TEXT ·indexAVX2(SB), NOSPLIT, $32-112
	MOVQ data_base+0(FP), SI
	MOVQ start+24(FP), DI
	MOVQ ends_base+40(FP), R8
	MOVQ ends_len+48(FP), R9
	MOVQ records_base+64(FP), R10
	MOVQ records_len+72(FP), R11

	// A stride needs 64 bytes, and room for 64 entries.
	MOVQ data_len+8(FP), AX
	SUBQ $64, AX
	MOVQ AX, lastPosition-8(SP)
	MOVQ ends_cap+56(FP), AX
	SUBQ $64, AX
	MOVQ AX, mostEnds-16(SP)
	MOVQ records_cap+80(FP), AX
	SUBQ $64, AX
	MOVQ AX, mostRecords-24(SP)

	MOVBLZX delimiter+32(FP), BX
	SPLAT(BX, X4, Y4)
	SPLAT($0x0a, X5, Y5)
	SPLAT($0x22, X6, Y6)
	SPLAT($0x0d, X7, Y7)
	VPCMPEQB X8, X8, X8
	XORL     R12, R12
	MOVL     $1, R13
	XORL     R14, R14

stride:
	CMPQ DI, lastPosition-8(SP)
	JGT  done
	CMPQ R9, mostEnds-16(SP)
	JGT  done
	CMPQ R11, mostRecords-24(SP)
	JGT  done

	VMOVDQU (SI)(DI*1), Y0
	VMOVDQU 32(SI)(DI*1), Y1
	MASK(Y4, BX)
	MASK(Y5, DX)              // DX: line feeds
	ORQ     DX, BX            // BX: separators
	MASK(Y6, CX)              // CX: quotes
	MOVQ    CX, AX
	ORQ     R12, AX
	ORQ     R14, AX
	JNZ     quotes
	MOVQ    BX, R13
	SHRQ    $63, R13

emit:
	// Each line feed ends a record. The first entry is written even if there is none, to save a branch.
	POPCNTQ DX, R15
	ADDQ    R11, R15

record:
	BLSMSKQ DX, AX
	ANDQ    BX, AX
	POPCNTQ AX, AX
	LEAL    -1(AX)(R9*1), AX
	MOVL    AX, (R10)(R11*4)
	INCQ    R11
	BLSRQ   DX, DX
	JNZ     record
	MOVQ    R15, R11

	// Likewise, ends are written eight at a time.
	MOVQ    R9, CX
	POPCNTQ BX, AX
	ADDQ    AX, R9

eight:
	EMIT(0)
	EMIT(4)
	EMIT(8)
	EMIT(12)
	EMIT(16)
	EMIT(20)
	EMIT(24)
	EMIT(28)
	ADDQ  $8, CX
	TESTQ BX, BX
	JNZ   eight
	ADDQ  $64, DI
	JMP   stride

quotes:
	// A carry-less product with all ones gives the parity of the quotes up to each byte.
	VMOVQ      CX, X2
	VPCLMULQDQ $0, X8, X2, X2
	VMOVQ      X2, AX
	XORQ       AX, R12        // R12: inside quotes, with the opening one

	// An opening quote must follow a separator or a quote.
	MOVQ  BX, R15
	ORQ   CX, R15
	LEAQ  (R13)(R15*2), AX
	ANDNQ CX, AX, AX
	TESTQ R12, AX
	JNZ   done
	MOVQ  R15, R13
	SHRQ  $63, R13

	// A closing quote must be followed by a separator, a quote or CR LF.
	ANDNQ CX, R12, CX
	LEAQ  (R14)(CX*2), AX
	SHRQ  $63, CX
	MOVQ  CX, R14
	ANDNQ AX, R15, CX
	MASK(Y7, R15)
	XORL  AX, AX
	CMPB  64(SI)(DI*1), $0x0a
	SETEQ AX
	SHLQ  $63, AX
	MOVQ  AX, nextFeed-32(SP)
	MOVQ  DX, AX
	SHRQ  $1, AX
	ORQ   nextFeed-32(SP), AX
	ANDQ  AX, R15
	ANDNQ CX, R15, CX
	JNZ   done

	ANDNQ BX, R12, BX
	ANDNQ DX, R12, DX
	SARQ  $63, R12
	JMP   emit

done:
	VZEROUPPER
	MOVQ DI, reached+88(FP)
	MOVQ R9, endCount+96(FP)
	MOVQ R11, recordCount+104(FP)
	RET
