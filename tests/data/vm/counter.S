# A boot sector. It prints A, B, C and so on to the serial port, nine letters a second, until it has
# printed the letter in its byte 508. Then it writes its count to the second sector and powers off.
# The count is in memory only, so no guest but a resumed one goes on with it.
#
#   as counter.S -o counter.o && objcopy -O binary -j .text counter.o counter.raw
        .code16
        .set    DRIVE, 0x500
        .set    COUNT, 0x600
        .set    LAST, 0x7c00 + 508

        xor     %ax, %ax
        mov     %ax, %ds
        mov     %ax, %es
        mov     %ax, %ss
        mov     $0x7c00, %sp
        sti
        mov     %dl, DRIVE
        movb    $'A' - 1, COUNT

next:   incb    COUNT
        mov     COUNT, %al
        mov     $0x3f8, %dx
        out     %al, %dx
        hlt                             # two ticks of the timer
        hlt
        cmp     LAST, %al
        jne     next

        mov     $0x0301, %ax            # BIOS: write one sector
        mov     $2, %cx
        movzbw  DRIVE, %dx
        mov     $COUNT, %bx
        int     $0x13

        mov     $0x2000, %ax            # ACPI: power off
        mov     $0x604, %dx
        out     %ax, %dx
halt:   hlt
        jmp     halt

        .org    510
        .word   0xaa55
