"""What a Kiln program means, in plain and slow Python that shares nothing with the compiler."""
