"""Operations and modules over named dims (rf)."""
